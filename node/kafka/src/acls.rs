//! CreateAcls, DescribeAcls and DeleteAcls.

use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;
use loglane_broker::Error;
use loglane_state::access::Operation::{Alter, Describe};
use loglane_state::access::{Acl, AclFilter, Operation, Resource};
use loglane_state::metadata::RefusalKind;

use crate::context::Context;
use crate::error::{code, message, refuse};

/// About what an ACL takes while an answer is made.
const ACL_BYTES: usize = 512;

/// The two requests name a filter's fields alike.
macro_rules! filter {
    ($it:expr) => {
        filter(
            [$it.resource_type_filter, $it.pattern_type_filter, $it.operation, $it.permission_type],
            [&$it.resource_name_filter, &$it.principal_filter, &$it.host_filter],
        )
    };
}

pub(crate) async fn create(cx: Context<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let acls = request.creations.iter().map(|new| Acl {
        resource_type: new.resource_type.into(),
        pattern: new.resource_pattern_type.into(),
        name: new.resource_name.to_string(),
        principal: new.principal.to_string(),
        host: new.host.to_string(),
        operation: new.operation.into(),
        permission: new.permission_type.into(),
    });
    let acls: Vec<_> = acls.collect();
    let outcomes = match check(&cx, Alter) {
        Ok(()) => cx.broker.add_acls(acls).await,
        Err(error) => vec![Err(error); acls.len()],
    };
    let results = outcomes.into_iter().map(Result::err).map(|error| {
        AclCreationResult::default()
            .with_error_code(error.as_ref().map_or(0, code))
            .with_error_message(error.as_ref().and_then(message))
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(crate) async fn describe(cx: Context<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let response = DescribeAclsResponse::default();
    let acls = match check(&cx, Describe).and_then(|()| filter!(request)) {
        Ok(filter) => find(&cx, filter),
        Err(error) => return response.with_error_code(code(&error)).with_error_message(message(&error)),
    };
    let _room = cx.room_if_large(ACL_BYTES * acls.len()).await;
    let same =
        |a: &Acl, b: &Acl| (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name);
    let resources = acls.chunk_by(same).map(|acls| {
        let entries = acls.iter().map(|acl| {
            AclDescription::default()
                .with_principal(acl.principal.clone().into())
                .with_host(acl.host.clone().into())
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type as i8)
            .with_resource_name(acls[0].name.clone().into())
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(entries.collect())
    });
    response.with_error_message(None).with_resources(resources.collect())
}

/// One filter after another, so that an ACL which several match is reported once.
pub(crate) async fn delete(cx: Context<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let mut results = Vec::new();
    for asked in &request.filters {
        let result = DeleteAclsFilterResult::default();
        results.push(match check(&cx, Alter).and_then(|()| filter!(asked)) {
            Ok(filter) => {
                let acls = find(&cx, filter);
                let outcomes = cx.broker.remove_acls(acls.clone()).await;
                result
                    .with_error_message(None)
                    .with_matching_acls(acls.into_iter().zip(outcomes).map(deleted).collect())
            }
            Err(error) => result.with_error_code(code(&error)).with_error_message(message(&error)),
        });
        tokio::task::yield_now().await;
    }
    DeleteAclsResponse::default().with_filter_results(results)
}

fn deleted((acl, outcome): (Acl, Result<(), Error>)) -> DeleteAclsMatchingAcl {
    let error = outcome.err();
    DeleteAclsMatchingAcl::default()
        .with_error_code(error.as_ref().map_or(0, code))
        .with_error_message(error.as_ref().and_then(message))
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.name.into())
        .with_pattern_type(acl.pattern as i8)
        .with_principal(acl.principal.into())
        .with_host(acl.host.into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

fn check(cx: &Context<'_>, operation: Operation) -> Result<(), Error> {
    cx.caller.check(operation, Resource::Cluster)?;
    cx.shared.commons.guard.check_enforces_acls()
}

fn find(cx: &Context<'_>, filter: AclFilter<'_>) -> Vec<Acl> {
    cx.broker.access().acls.iter().filter(|acl| filter.matches(acl)).cloned().collect()
}

fn filter(codes: [i8; 4], names: [&Option<StrBytes>; 3]) -> Result<AclFilter<'_>, Error> {
    let [resource_type, pattern, operation, permission] = codes.map(i32::from);
    let [name, principal, host] = names.map(Option::as_deref);
    let unknown =
        |_| refuse(RefusalKind::InvalidRequest, "the filter has an unknown type, operation or permission");
    Ok(AclFilter {
        resource_type: resource_type.try_into().map_err(unknown)?,
        pattern: pattern.try_into().map_err(unknown)?,
        operation: operation.try_into().map_err(unknown)?,
        permission: permission.try_into().map_err(unknown)?,
        name,
        principal,
        host,
    })
}
