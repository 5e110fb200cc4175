//! The error of making or using a key, a certificate or a token.

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("{0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot sign a token: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
    #[error("{0}")]
    Unusable(&'static str),
}
