//! UpdateFeatures. Each feature has one level, so the only update that succeeds is one that changes nothing.

use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use loglane_state::access::{Operation, Resource};
use loglane_state::config::excerpt;

use crate::api_versions::FEATURES;
use crate::context::Context;
use crate::error::{Code, code};

/// The level of a feature that is off or unknown.
const OFF: i16 = 0;

pub(crate) async fn update(cx: Context<'_>, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let response = UpdateFeaturesResponse::default().with_error_message(None);
    if let Err(error) = cx.caller.check(Operation::Alter, Resource::Cluster) {
        return response.with_error_code(code(&error));
    }
    for update in &request.feature_updates {
        let level = FEATURES.iter().find(|(name, _)| *name == update.feature.as_str()).map_or(OFF, |it| it.1);
        if update.max_version_level != level {
            let why = format!("the only level of feature {} is {level}", excerpt(&update.feature));
            return response
                .with_error_code(Code::InvalidUpdateVersion.code())
                .with_error_message(Some(why.into()));
        }
    }
    let results = request.feature_updates.into_iter().filter(|_| cx.version < 2);
    let results =
        results.map(|it| UpdatableFeatureResult::default().with_feature(it.feature).with_error_message(None));
    response.with_results(results.collect())
}
