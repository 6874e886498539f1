//! The credentials and certificates with which the agent reaches a server. They are outside `agent`
//! because the command line parses them on every operating system.

use std::path::PathBuf;

use http::HeaderValue;

/// How the agent identifies itself to one server, and which certificates it trusts for that server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub tenant: Option<HeaderValue>,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
}

impl Access {
    /// Takes each missing field from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            tenant: self.tenant.or(fallback.tenant),
            credentials: self.credentials.or(fallback.credentials),
            ca_file: self.ca_file.or(fallback.ca_file),
        }
    }

    /// Returns just the certificates to trust. They are no secret, so they may serve for any server.
    pub fn certificates_only(&self) -> Self {
        Self { ca_file: self.ca_file.clone(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    Basic { username: String, password: Secret },
    Bearer(Secret),
}

/// Where a secret is kept. A secret is never an option's value, since anyone on the host can read
/// a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secret {
    /// The file is read at each use, since the secret may be rotated.
    File(PathBuf),
    /// The name of an environment variable.
    Variable(&'static str),
}
