//! How a command connects to a secured cluster.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::BoolishValueParser;
use loglane_client::{ClientBuilder, Tls};

use crate::error::{Error, Result};

/// It is no flag, since others can see a process's arguments.
const PASSWORD_VARIABLE: &str = "LOGLANE_PASSWORD";

#[derive(Debug, Args)]
#[command(next_help_heading = "Security options")]
pub struct Login {
    /// Connect over TLS; each of the following implies it
    #[arg(long, global = true, env = "LOGLANE_TLS", value_parser = BoolishValueParser::new())]
    tls: bool,

    /// The authority of the nodes' certificates, in PEM [default: the system's]
    #[arg(long, global = true, env = "LOGLANE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Log in as this user, with the password in LOGLANE_PASSWORD or --password-file
    #[arg(long, global = true, env = "LOGLANE_USER", value_name = "NAME")]
    user: Option<String>,

    /// A file whose first line is the password
    #[arg(long, global = true, env = "LOGLANE_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Log in with this client certificate, in PEM
    #[arg(long, global = true, env = "LOGLANE_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,

    /// Its key [default: in the same file]
    #[arg(long, global = true, env = "LOGLANE_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl Login {
    pub fn apply(&self, mut client: ClientBuilder) -> Result<ClientBuilder> {
        let mut tls = self.tls.then(Tls::default);
        if let Some(authority) = &self.ca_file {
            tls = Some(Tls::default().authority(read(authority)?));
        }
        match (&self.cert_file, &self.key_file) {
            (Some(cert), key) => {
                tls =
                    Some(tls.unwrap_or_default().identity(read(cert)?, read(key.as_ref().unwrap_or(cert))?));
            }
            (None, Some(_)) => return Err(Error::Usage("--key-file needs --cert-file".into())),
            (None, None) => {}
        }
        if let Some(tls) = tls {
            client = client.tls(tls);
        }
        let password = self.password_file.as_deref().map(read).transpose()?;
        match (&self.user, password.or_else(|| std::env::var(PASSWORD_VARIABLE).ok())) {
            (Some(user), Some(password)) => Ok(client.login(user.trim(), first_line(&password))),
            (Some(_), None) => {
                Err(Error::Usage(format!("--user needs {PASSWORD_VARIABLE} or --password-file")))
            }
            (None, Some(_)) => Err(Error::Usage("a password needs --user".into())),
            (None, None) => Ok(client),
        }
    }
}

/// A line ends in LF, CRLF or CR, as in a node's `--super-users`.
pub fn first_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default()
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Error::Usage(format!("cannot read {path:?}: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_an_editor_saved_it() {
        for text in ["a b", "a b\n", "a b\r\n", "a b\r", "\u{feff}a b\rmore\n"] {
            assert_eq!(first_line(text), "a b");
        }
    }
}
