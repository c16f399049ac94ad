//! Keys, values and header values as Rust types.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Why a value could not be turned into bytes or back.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// What can be a key or a value: text, bytes, [`Json`], or an `Option` of those, where `None` is null.
pub trait Encode<'a> {
    /// The bytes, or `None` for null.
    fn encode(self) -> Result<Option<Cow<'a, [u8]>>, CodecError>;
}

/// What a key or a value can be read as. Only an `Option` accepts null.
pub trait Decode<'a>: Sized {
    /// Reads the bytes, which are `None` for null.
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, CodecError>;
}

/// A key or value that serde reads and writes as JSON.
///
/// ```
/// use loglane_client::{Decode, Encode, Json};
///
/// let bytes = Json(("apples", 3)).encode()?;
/// let Json((name, count)) = Json::<(&str, u32)>::decode(bytes.as_deref())?;
/// assert_eq!((name, count), ("apples", 3));
/// # Ok::<(), loglane_client::CodecError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

macro_rules! encode_as_bytes {
    ($($type:ty => $convert:expr,)*) => {$(
        impl<'a> Encode<'a> for $type {
            #[inline]
            fn encode(self) -> Result<Option<Cow<'a, [u8]>>, CodecError> {
                Ok(Some($convert(self).into()))
            }
        }
    )*};
}

encode_as_bytes! {
    &'a [u8] => Cow::Borrowed,
    &'a Vec<u8> => Vec::as_slice,
    &'a Bytes => <Bytes as AsRef<[u8]>>::as_ref,
    &'a str => str::as_bytes,
    &'a String => String::as_bytes,
    Cow<'a, [u8]> => std::convert::identity,
    Vec<u8> => Cow::<[u8]>::Owned,
    Bytes => Vec::from,
    String => String::into_bytes,
}

impl<'a, const N: usize> Encode<'a> for &'a [u8; N] {
    fn encode(self) -> Result<Option<Cow<'a, [u8]>>, CodecError> {
        self.as_slice().encode()
    }
}

impl<'a, T: Encode<'a>> Encode<'a> for Option<T> {
    #[inline]
    fn encode(self) -> Result<Option<Cow<'a, [u8]>>, CodecError> {
        self.map_or(Ok(None), T::encode)
    }
}

impl<'a, T: Serialize> Encode<'a> for Json<T> {
    fn encode(self) -> Result<Option<Cow<'a, [u8]>>, CodecError> {
        serde_json::to_vec(&self.0)?.encode()
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, CodecError> {
        bytes.ok_or_else(|| "it is null".into())
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, CodecError> {
        Ok(str::from_utf8(Decode::decode(bytes)?)?)
    }
}

impl Decode<'_> for Vec<u8> {
    fn decode(bytes: Option<&[u8]>) -> Result<Self, CodecError> {
        <&[u8]>::decode(bytes).map(Self::from)
    }
}

impl Decode<'_> for String {
    fn decode(bytes: Option<&[u8]>) -> Result<Self, CodecError> {
        <&str>::decode(bytes).map(Self::from)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, CodecError> {
        bytes.map(|_| T::decode(bytes)).transpose()
    }
}

impl<'a, T: Deserialize<'a>> Decode<'a> for Json<T> {
    fn decode(bytes: Option<&'a [u8]>) -> Result<Self, CodecError> {
        Ok(Self(serde_json::from_slice(Decode::decode(bytes)?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_empty_differ() {
        assert_eq!(None::<&str>.encode().unwrap(), None);
        assert_eq!(Some("").encode().unwrap().as_deref(), Some(&[][..]));
        assert_eq!(Option::<&str>::decode(None).unwrap(), None);
        assert_eq!(Option::<&str>::decode(Some(b"")).unwrap(), Some(""));
        assert!(String::decode(None).is_err());
    }
}
