//! ApiVersions.

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use crate::api::{APIS, Api};
use crate::context::Context;
use crate::error::Code;

/// Each feature's one level. With this one, clients that can use KIP-890's transactions do.
pub(crate) const FEATURES: [(&str, i16); 1] = [("transaction.version", 2)];
/// The levels never change, but clients pass over features without an epoch.
const FEATURES_EPOCH: i64 = 1;

pub(crate) async fn handle(cx: Context<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(code) = check(&cx, &request) {
        return ApiVersionsResponse::default().with_error_code(code.code());
    }
    let mut apis: Vec<_> = APIS.iter().map(advertise).collect();
    apis.sort_unstable_by_key(|api| api.api_key);
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(name.into());
        feature.with_min_version_level(level).with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(apis)
        .with_supported_features(supported.into())
        .with_finalized_features(finalized.into())
        .with_finalized_features_epoch(FEATURES_EPOCH)
}

/// The answer to a version that is not served. It tells the client which version to try.
pub(crate) fn unsupported(api: &Api) -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_error_code(Code::UnsupportedVersion.code())
        .with_api_keys(vec![advertise(api)])
}

fn check(cx: &Context<'_>, request: &ApiVersionsRequest) -> Result<(), Code> {
    let software = [&request.client_software_name, &request.client_software_version];
    if cx.version >= 3 && !software.iter().all(|label| is_label(label)) {
        return Err(Code::InvalidRequest);
    }
    // A client may say whom it means to reach, to find out that an address has passed to another node.
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (Some(_), -1) => Err(Code::InvalidRequest),
        (Some(cluster), node) if cluster == cx.broker.cluster_id() && node == cx.broker.node_id().0 => Ok(()),
        (Some(_), _) => Err(Code::RebootstrapRequired),
    }
}

/// Letters and digits, with dots and hyphens only between them.
fn is_label(text: &str) -> bool {
    let inner = ['.', '-'];
    !text.is_empty()
        && !text.starts_with(inner)
        && !text.ends_with(inner)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
}

fn advertise(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(*api.versions.start())
        .with_max_version(*api.versions.end())
}
