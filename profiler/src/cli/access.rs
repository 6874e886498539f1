//! The options with which the agent gains access to a server. Each kind of server has a set of its
//! own, so that no credential reaches a server that it was not given for.

use std::{env, path::PathBuf};

use http::HeaderValue;

use crate::access::{Access, Credentials, Secret};

/// The longest tenant id that Pyroscope takes.
const MAX_TENANT_BYTES: usize = 150;

/// Declares one server's set of options, given the prefixes of the options and of their variables.
macro_rules! access_arguments {
    ($name:ident, $heading:literal, $option:literal, $variable:literal) => {
        #[derive(Debug, clap::Args)]
        #[command(next_help_heading = $heading)]
        pub struct $name {
            /// The tenant, sent as X-Scope-OrgID
            #[arg(id = concat!($option, "tenant"), long = concat!($option, "tenant"))]
            #[arg(env = concat!($variable, "TENANT"), value_name = "ID", value_parser = tenant)]
            tenant: Option<HeaderValue>,

            /// The user for basic authentication
            #[arg(id = concat!($option, "username"), long = concat!($option, "username"))]
            #[arg(env = concat!($variable, "USERNAME"), value_name = "NAME")]
            username: Option<String>,

            #[arg(help = concat!("A file with the password, read again for every push. Or set ", $variable, "PASSWORD"))]
            #[arg(id = concat!($option, "password-file"), long = concat!($option, "password-file"))]
            #[arg(env = concat!($variable, "PASSWORD_FILE"), value_name = "FILE")]
            #[arg(requires = concat!($option, "username"))]
            password_file: Option<PathBuf>,

            #[arg(help = concat!("A file with a bearer token, read again for every push. Or set ", $variable, "BEARER_TOKEN"))]
            #[arg(id = concat!($option, "bearer-token-file"), long = concat!($option, "bearer-token-file"))]
            #[arg(env = concat!($variable, "BEARER_TOKEN_FILE"), value_name = "FILE")]
            #[arg(conflicts_with = concat!($option, "username"))]
            bearer_token_file: Option<PathBuf>,

            /// A PEM file with the certificates to trust, in place of the system's
            #[arg(id = concat!($option, "ca-file"), long = concat!($option, "ca-file"))]
            #[arg(env = concat!($variable, "CA_FILE"), value_name = "FILE")]
            ca_file: Option<PathBuf>,
        }

        impl $name {
            pub fn access(&self) -> Result<Access, String> {
                let password = secret(&self.password_file, concat!($variable, "PASSWORD"));
                let token = secret(&self.bearer_token_file, concat!($variable, "BEARER_TOKEN"));
                let credentials = match (&self.username, password, token) {
                    (None, None, token) => token.map(Credentials::Bearer),
                    (Some(name), Some(password), None) => {
                        Some(Credentials::Basic { username: name.trim().into(), password })
                    }
                    _ => return Err(mismatch_message($option, $variable)),
                };
                Ok(Access { tenant: self.tenant.clone(), credentials, ca_file: self.ca_file.clone() })
            }
        }
    };
}

access_arguments!(PyroscopeAccess, "Access to Pyroscope, or to the only server", "", "JPROF_");
access_arguments!(OtlpAccess, "Access to the OTLP receiver", "otlp-", "JPROF_OTLP_");
access_arguments!(TracesAccess, "Access to the receiver of traces", "traces-", "JPROF_TRACES_");

/// Returns where the user has put a secret, if anywhere. A file wins over the variable.
fn secret(file: &Option<PathBuf>, variable: &'static str) -> Option<Secret> {
    file.clone().map(Secret::File).or(env::var_os(variable).map(|_| Secret::Variable(variable)))
}

fn mismatch_message(option: &str, variable: &str) -> String {
    format!(
        "the credentials do not go together; give --{option}username with --{option}password-file or {variable}PASSWORD, or else only a bearer token"
    )
}

fn tenant(text: &str) -> Result<HeaderValue, &'static str> {
    let id = Some(text.trim()).filter(|id| (1..=MAX_TENANT_BYTES).contains(&id.len()));
    let id = id.filter(|id| id.bytes().all(|byte| byte.is_ascii_graphic()));
    id.and_then(|id| id.parse().ok()).ok_or("give one tenant id, of up to 150 ASCII characters")
}
