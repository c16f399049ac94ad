//! When the certificates in use expire.

use jiff::civil::{DateTime, date};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::subject::{elements, fields};
use crate::{Files, Guard};

/// The serial number, the signature's algorithm and the issuer.
const FIELDS_BEFORE_VALIDITY: usize = 3;
/// Its year has two digits.
const UTC_TIME_TAG: u8 = 23;

impl Guard {
    /// For each file of certificates, its flag and the Unix time at which the first of them expires.
    pub fn expiries(&self) -> Vec<(&'static str, i64)> {
        let secrets = self.secrets.read();
        let Files { cert, client_ca, peer_cert, peer_ca, .. } = &secrets.source;
        [
            ("tls-cert", cert),
            ("tls-client-ca", client_ca),
            ("peer-tls-cert", peer_cert),
            ("peer-tls-ca", peer_ca),
        ]
        .into_iter()
        .filter_map(|(flag, file)| {
            let certificates = CertificateDer::pem_slice_iter(&file.as_ref()?.bytes).flatten();
            Some((flag, certificates.filter_map(|it| not_after(&it)).min()?))
        })
        .collect()
    }
}

fn not_after(certificate: &[u8]) -> Option<i64> {
    let (_, validity) = fields(certificate)?.nth(FIELDS_BEFORE_VALIDITY)?;
    let (tag, time) = elements(validity).nth(1)?;
    unix_time(tag, time)
}

fn unix_time(tag: u8, time: &[u8]) -> Option<i64> {
    let century: &[u8] = match time.first()? {
        _ if tag != UTC_TIME_TAG => b"",
        b'5'.. => b"19",
        _ => b"20",
    };
    let time = DateTime::strptime("%Y%m%d%H%M%SZ", [century, time].concat()).ok()?;
    Some(time.duration_since(date(1970, 1, 1).into()).as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_time_are_read_up_to_the_one_that_means_never() {
        assert_eq!(unix_time(UTC_TIME_TAG, b"700101000001Z"), Some(1));
        assert_eq!(unix_time(UTC_TIME_TAG, b"380119031408Z"), Some(1 << 31));
        assert_eq!(unix_time(24, b"99991231235959Z"), Some(253_402_300_799));
        assert_eq!(unix_time(24, b"soon"), None);
    }
}
