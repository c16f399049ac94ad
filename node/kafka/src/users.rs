//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use loglane_state::access::Operation::{Alter, Describe};
use loglane_state::access::{Resource, Scram, User, UserChange};

use crate::context::Context;
use crate::error::{Code, Explained, code, explained, message};
use crate::screening::{merge, split};

/// About what a user takes while an answer is made.
const USER_BYTES: usize = 512;

pub(crate) async fn describe(
    cx: Context<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let response = DescribeUserScramCredentialsResponse::default();
    if let Err(error) = cx.caller.check(Describe, Resource::Cluster) {
        return response.with_error_code(code(&error)).with_error_message(message(&error));
    }
    cx.broker.caught_up().await;
    let mut mentions = BTreeMap::<_, usize>::new();
    request.users.iter().flatten().for_each(|user| *mentions.entry(user.name.as_str()).or_default() += 1);
    let count = if mentions.is_empty() { cx.broker.access().users.iter().len() } else { mentions.len() };
    let _room = cx.room_if_large(USER_BYTES * count).await;

    let users = &cx.broker.access().users;
    let named = |(name, mentions): (&str, usize)| {
        let (code, why) = match users.get(name) {
            _ if mentions > 1 => (Code::DuplicateResource, "the request names the user twice"),
            Some(user) => return described(user),
            None => (Code::ResourceNotFound, "the user has no credentials"),
        };
        DescribeUserScramCredentialsResult::default()
            .with_user(name.to_owned().into())
            .with_error_code(code.code())
            .with_error_message(Some(why.into()))
    };
    let results = match mentions.is_empty() {
        true => users.iter().map(described).collect(),
        false => mentions.into_iter().map(named).collect(),
    };
    response.with_error_message(None).with_results(results)
}

fn described(user: &User) -> DescribeUserScramCredentialsResult {
    let credentials = user.credentials.iter().map(|it| {
        CredentialInfo::default().with_mechanism(it.mechanism as i8).with_iterations(it.iterations as i32)
    });
    DescribeUserScramCredentialsResult::default()
        .with_user(user.name.clone().into())
        .with_error_message(None)
        .with_credential_infos(credentials.collect())
}

pub(crate) async fn alter(
    cx: Context<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut changes = Changes::default();
    for deletion in &request.deletions {
        changes.add(&deletion.name, deletion.mechanism, |change, mechanism| {
            change.remove.push(mechanism.into())
        });
    }
    for new in &request.upsertions {
        let iterations = new.iterations.max(0) as u32;
        changes.add(&new.name, new.mechanism, |change, mechanism| {
            change.set.push(loglane_guard::credential(
                mechanism,
                iterations,
                &new.salt,
                &new.salted_password,
            ));
        });
        if new.salted_password.is_empty() {
            changes.refuse(&new.name, Code::UnacceptableCredential, "the salted password is empty");
        }
        tokio::task::coop::consume_budget().await;
    }
    if let Err(failure) = cx.caller.check(Alter, Resource::Cluster).map_err(explained) {
        changes.0.values_mut().for_each(|change| *change = Err(failure.clone()));
    }
    let (valid, verdicts) = split(changes.0.values().cloned());
    let outcomes = cx.broker.alter_users(valid).await.into_iter().map(|outcome| outcome.map_err(explained));
    let results = changes.0.into_keys().zip(merge(verdicts, outcomes)).map(|(name, outcome)| {
        let (code, why) = outcome.map_or_else(|(code, why)| (code.code(), why), |()| (0, None));
        AlterUserScramCredentialsResult::default()
            .with_user(name.into())
            .with_error_code(code)
            .with_error_message(why)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// All that a request asks for each user, which takes effect whole or not at all.
#[derive(Default)]
struct Changes(BTreeMap<String, Result<UserChange, Explained>>);

impl Changes {
    fn add(&mut self, name: &str, code: i8, add: impl FnOnce(&mut UserChange, Scram)) {
        let new = || Ok(UserChange { name: name.into(), ..UserChange::default() });
        let Ok(change) = self.0.entry(name.into()).or_insert_with(new) else { return };
        let code = i32::from(code);
        let is_repeat = change.remove.contains(&code) || change.set.iter().any(|it| it.mechanism == code);
        match Scram::try_from(code) {
            Ok(_) if is_repeat => self.refuse(name, Code::DuplicateResource, "a credential is altered twice"),
            Ok(mechanism) => add(change, mechanism),
            Err(_) => self.refuse(name, Code::UnsupportedSaslMechanism, "the SCRAM mechanism is unknown"),
        }
    }

    fn refuse(&mut self, name: &str, code: Code, why: &'static str) {
        self.0.insert(name.into(), Err((code, Some(why.into()))));
    }
}
