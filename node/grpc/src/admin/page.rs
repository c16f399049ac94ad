//! Pages of a listing. A token names the last item given, so that items which come and go meanwhile make
//! no other item repeat or go missing.

use std::str::FromStr;

use loglane_proto::v1::Error;

const DEFAULT_SIZE: usize = 1000;
pub(super) const MAX_SIZE: usize = 10_000;

/// A page of items that are ordered by keys of type `K`.
pub(super) struct Page<K> {
    after: Option<K>,
    size: usize,
}

/// The key of a listing of several topics' partitions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionKey(pub String, pub i32);

impl<K: FromStr + ToString + Ord> Page<K> {
    pub fn new(size: u32, token: &str) -> Result<Self, Error> {
        let after = (!token.is_empty()).then(|| token.parse()).transpose();
        let after = after.map_err(|_| Error::invalid("page_token", "it is not from this listing"))?;
        Ok(Self { after, size: if size == 0 { DEFAULT_SIZE } else { MAX_SIZE.min(size as usize) } })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_first(&self) -> bool {
        self.after.is_none()
    }

    /// This page of `items`, which may be in any order, and the token for the next.
    pub fn cut<T>(&self, items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> (Vec<T>, String) {
        let items = items.into_iter().map(|item| (key(&item), item));
        let mut items: Vec<_> = items.filter(|(key, _)| Some(key) > self.after.as_ref()).collect();
        let mut token = String::new();
        if items.len() > self.size {
            token = items.select_nth_unstable_by(self.size - 1, |a, b| a.0.cmp(&b.0)).1.0.to_string();
            items.truncate(self.size);
        }
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (items.into_iter().map(|(_, item)| item).collect(), token)
    }
}

impl FromStr for PartitionKey {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (topic, partition) = text.rsplit_once('/').ok_or(())?;
        Ok(Self(topic.into(), partition.parse().map_err(drop)?))
    }
}

impl std::fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_go_on_from_their_token_whatever_has_changed() {
        let page = |token, items: &[i32]| Page::new(2, token).unwrap().cut(items.to_vec(), |item| *item);
        assert_eq!(page("", &[30, 4, 10, 20]), (vec![4, 10], "10".into()));
        assert_eq!(page("10", &[30, 1, 20]), (vec![20, 30], String::new()));
        assert_eq!(Page::<i32>::new(0, "x").err().unwrap().field, "page_token");
    }
}
