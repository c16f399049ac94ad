//! The user that a client certificate names.

use loglane_state::access::User;

const VERSION_TAG: u8 = 0xa0;
/// 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
/// UTF8String, PrintableString and IA5String.
const TEXT_TAGS: [u8; 3] = [12, 19, 22];
/// The serial number, the signature's algorithm, the issuer and the validity.
const FIELDS_BEFORE_SUBJECT: usize = 4;

/// The common name in the subject of a certificate that has been verified, if there is just one.
pub(crate) fn common_name(certificate: &[u8]) -> Option<&str> {
    let (_, subject) = fields(certificate)?.nth(FIELDS_BEFORE_SUBJECT)?;
    let mut names = elements(subject).flat_map(|(_, set)| elements(set)).filter_map(|(_, attribute)| {
        let mut parts = elements(attribute);
        (parts.next()?.1 == COMMON_NAME).then(|| parts.next())?
    });
    let (tag, name) = names.next().filter(|_| names.next().is_none())?;
    str::from_utf8(name).ok().filter(|name| TEXT_TAGS.contains(&tag) && User::check_name(name).is_ok())
}

/// What a certificate's issuer has signed, from the serial number on.
pub(crate) fn fields(certificate: &[u8]) -> Option<impl Iterator<Item = (u8, &[u8])>> {
    let (_, signed) = elements(elements(certificate).next()?.1).next()?;
    Some(elements(signed).skip_while(|(tag, _)| *tag == VERSION_TAG))
}

/// The tags and the contents of a run of DER elements.
pub(crate) fn elements(mut der: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match der {
            [tag, length @ 0..=0x7f, rest @ ..] | [tag, 0x81, length, rest @ ..] => {
                (*tag, u16::from(*length), rest)
            }
            [tag, 0x82, high, low, rest @ ..] => (*tag, u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length.into())?;
        der = rest;
        Some((tag, contents))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let contents = parts.concat();
        [&[tag, 0x82][..], &(contents.len() as u16).to_be_bytes(), &contents].concat()
    }

    fn name(common_names: &[&str]) -> Vec<u8> {
        let attribute = |id: &[u8], text: &str| {
            element(0x31, &[&element(0x30, &[&element(6, &[id]), &element(12, &[text.as_bytes()])])])
        };
        let common: Vec<_> = common_names.iter().flat_map(|text| attribute(COMMON_NAME, text)).collect();
        element(0x30, &[&attribute(&[0x55, 0x04, 0x0a], "organization"), &common])
    }

    fn certificate(subjects: &[&str]) -> Vec<u8> {
        let (empty, issuer) = (element(0x30, &[]), name(&["issuer"]));
        let fields: [&[u8]; 6] =
            [&element(VERSION_TAG, &[]), &[2, 1, 7], &empty, &issuer, &empty, &name(subjects)];
        element(0x30, &[&element(0x30, &fields)])
    }

    #[test]
    fn only_a_subject_with_one_common_name_is_a_user() {
        assert_eq!(common_name(&certificate(&["ann"])), Some("ann"));
        for subjects in [&[][..], &["ann", "root"], &["root\0ann"], &["*"]] {
            assert_eq!(common_name(&certificate(subjects)), None);
        }
    }
}
