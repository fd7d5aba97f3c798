use ring::hmac;

/// The token that all nodes have. It never crosses the network itself.
#[derive(Clone)]
pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()))
    }

    /// A password for one purpose, from which the token cannot be worked out.
    pub fn derive(&self, purpose: &str) -> String {
        hex::encode(self.sign(purpose, &[]))
    }

    pub(crate) fn sign(&self, purpose: &str, message: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, &signed(purpose, message))
    }

    pub(crate) fn verify(&self, purpose: &str, message: &[u8], tag: &[u8]) -> bool {
        hmac::verify(&self.0, &signed(purpose, message), tag).is_ok()
    }
}

fn signed(purpose: &str, message: &[u8]) -> Vec<u8> {
    [purpose.as_bytes(), &[0], message].concat()
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel gives random numbers");
    bytes
}

/// Sixteen hex digits.
pub fn random_id() -> String {
    hex::encode(random::<8>())
}
