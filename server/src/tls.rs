//! The certificate that HTTP and Postgres share.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Settings};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub(crate) fn load(settings: &Settings) -> Result<Option<Arc<ServerConfig>>, Error> {
    let (certificate, key) = match (&settings.tls_cert, &settings.tls_key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        _ => return Err(Error::Setting("TLS needs both --tls-cert and --tls-key".into())),
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(unreadable("certificate", certificate))?;
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(unreadable("private key", key))?;
    ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private_key))
        .map(|config| Some(Arc::new(config)))
        .map_err(|error| {
            Error::Setting(format!("cannot use {} with {}: {error}", certificate.display(), key.display()))
        })
}

/// The parser's own errors may quote the file, so they are left out.
fn unreadable(what: &str, path: &Path) -> impl FnOnce(pem::Error) -> Error {
    move |error| match error {
        pem::Error::Io(error) => Error::about(path)(error),
        _ => Error::Setting(format!("{} holds no {what} in PEM form", path.display())),
    }
}
