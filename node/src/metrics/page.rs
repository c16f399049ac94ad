//! Writing metrics as OpenMetrics text.

use std::fmt;

use loglane_telemetry::Distribution;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

pub struct Page<'a>(pub DescriptorEncoder<'a>);

/// One sample's value. Its type decides the metric's.
pub trait Value {
    const TYPE: MetricType;

    fn write(&self, out: MetricEncoder<'_>) -> fmt::Result;
}

/// A counter's value. A bare number is a gauge's.
pub struct Total<T>(pub T);

macro_rules! values {
    ($($value:ty: $kind:ident, |$it:pat_param, $out:ident| $write:expr;)*) => {
        $(impl Value for $value {
            const TYPE: MetricType = MetricType::$kind;

            fn write(&self, mut $out: MetricEncoder<'_>) -> fmt::Result {
                let $it = self;
                $write
            }
        })*
    };
}

values! {
    bool: Gauge, |&it, out| out.encode_gauge(&i64::from(it));
    i64: Gauge, |it, out| out.encode_gauge(it);
    u64: Gauge, |&it, out| out.encode_gauge(&i64::try_from(it).unwrap_or(i64::MAX));
    usize: Gauge, |&it, out| out.encode_gauge(&i64::try_from(it).unwrap_or(i64::MAX));
    f64: Gauge, |it, out| out.encode_gauge(it);
    Total<u64>: Counter, |it, out| out.encode_counter::<NoLabelSet, _, u64>(&it.0, None);
    Total<f64>: Counter, |it, out| out.encode_counter::<NoLabelSet, _, u64>(&it.0, None);
    Distribution: Histogram, |it, out| out.encode_histogram::<NoLabelSet>(it.sum, it.count, &it.buckets, None);
}

impl Page<'_> {
    pub fn one<V: Value>(&mut self, name: &str, help: &str, value: V) -> fmt::Result {
        value.write(self.0.encode_descriptor(name, help, None, V::TYPE)?)
    }

    /// A metric with a sample for each combination of its labels' values. Those must have no line break.
    pub fn by<V: Value, const N: usize>(
        &mut self,
        labels: [&str; N],
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = ([impl fmt::Display; N], V)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, V::TYPE)?;
        samples.into_iter().try_for_each(|(texts, value)| {
            // The encoder escapes nothing.
            let escaped = texts.map(|text| text.to_string().replace('\\', r"\\").replace('"', r#"\""#));
            value.write(family.encode_family(&labels.into_iter().zip(escaped).collect::<Vec<_>>())?)
        })
    }
}
