//! Trust in the certificates of one file.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Accepts a server that one of the certificates vouches for, or that holds the key of one. The second lets a local
/// server be reached by its address whatever its certificate names, and lets a certificate sign itself.
#[derive(Debug)]
struct Listed {
    certificates: Vec<CertificateDer<'static>>,
    as_authorities: Arc<WebPkiServerVerifier>,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that the server uses")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn trusting(file: &Path) -> crate::Result<ClientConfig> {
    let unusable = |why: &dyn std::fmt::Display| format!("cannot use the certificates in {}: {why}", file.display());
    let certificates: Vec<_> =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(|error| unusable(&error))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let as_authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider().into())
        .build()
        .map_err(|_| unusable(&"it has none"))?;
    let verifier = Arc::new(Listed { certificates, as_authorities });
    let config = ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    Ok(config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

impl ServerCertVerifier for Listed {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.certificates.iter().any(|listed| listed == own) {
            true => Ok(ServerCertVerified::assertion()),
            false => self.as_authorities.verify_server_cert(own, chain, name, ocsp, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.as_authorities.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.as_authorities.supported_verify_schemes()
    }
}
