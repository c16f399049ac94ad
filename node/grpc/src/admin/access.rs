//! Users and ACLs.

use loglane_proto::v1::*;
use loglane_state::access::{self, AclFilter, Operation, Pattern, Permission, ResourceType, UserChange};
use loglane_state::config::excerpt;

use super::page::Page;
use crate::Shared;
use crate::error::Reported;

const MAX_PASSWORD_BYTES: usize = 1024;
const MAX_ACLS: usize = 10_000;

/// Reads a word of this type. An empty one is `Any`.
macro_rules! term {
    ($type:ident, $acl:ident.$field:ident) => {
        $type::named(if $acl.$field.is_empty() { "any" } else { &$acl.$field }).ok_or_else(|| {
            let names: Vec<_> = $type::ALL[1..].iter().map(|term| term.name()).collect();
            let problem = format!("{} is none of {}", excerpt(&$acl.$field), names.join(", "));
            Error::invalid(stringify!($field), problem)
        })
    };
}

pub(super) async fn list_users(
    shared: &Shared,
    request: ListUsersRequest,
) -> Result<ListUsersResponse, Error> {
    let page = Page::new(request.page_size, &request.page_token)?;
    shared.broker.caught_up().await;
    let stored = shared.broker.access();
    let (users, next_page_token) = page.cut(stored.users.iter(), |user| user.name.clone());
    let users = users.into_iter().map(|user| User {
        name: user.name.clone(),
        mechanisms: user.credentials.iter().map(|it| it.mechanism().name().into()).collect(),
    });
    Ok(ListUsersResponse { users: users.collect(), next_page_token })
}

pub(super) async fn set_user(shared: &Shared, request: SetUserRequest) -> Result<SetUserResponse, Error> {
    let SetUserRequest { name, password } = request;
    if name.contains(':') {
        return Err(Error::invalid("name", "it cannot have a colon, which ends the name in a login"));
    }
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains(char::is_control) {
        let problem = format!("it must have 1 to {MAX_PASSWORD_BYTES} bytes, and no control characters");
        return Err(Error::invalid("password", problem));
    }
    let set = shared.commons.guard.hash_password(password).await;
    let set = set.ok_or_else(|| Error::new(ErrorReason::Unavailable, "the node is shutting down"))?;
    shared
        .broker
        .alter_users(vec![UserChange { name, set, remove: Vec::new() }])
        .await
        .remove(0)
        .reported()?;
    Ok(SetUserResponse {})
}

pub(super) async fn delete_user(
    shared: &Shared,
    request: DeleteUserRequest,
) -> Result<DeleteUserResponse, Error> {
    let DeleteUserRequest { name } = request;
    shared.broker.caught_up().await;
    let remove = shared
        .broker
        .access()
        .users
        .get(&name)
        .map(|user| user.credentials.iter().map(|it| it.mechanism).collect());
    let remove = remove.ok_or_else(|| {
        Error::new(ErrorReason::UnknownUser, format!("no user is named {}", excerpt(&name)))
    })?;
    shared
        .broker
        .alter_users(vec![UserChange { name, set: Vec::new(), remove }])
        .await
        .remove(0)
        .reported()?;
    Ok(DeleteUserResponse {})
}

pub(super) async fn list_acls(shared: &Shared, request: ListAclsRequest) -> Result<ListAclsResponse, Error> {
    shared.commons.guard.check_enforces_acls().reported()?;
    let page = Page::new(request.page_size, &request.page_token)?;
    let wanted = read(request.filter.unwrap_or_default())?;
    let [name, principal, host] = [&wanted.name, &wanted.principal, &wanted.host]
        .map(|text| Some(text.as_str()).filter(|it| !it.is_empty()));
    let filter = AclFilter {
        resource_type: wanted.resource_type(),
        pattern: wanted.pattern(),
        operation: wanted.operation(),
        permission: wanted.permission(),
        name,
        principal,
        host,
    };
    let stored = shared.broker.access();
    let (acls, next_page_token) = page.cut(stored.acls.iter().filter(|acl| filter.matches(acl)), |acl| {
        let access::Acl { resource_type, pattern, name, principal, host, operation, permission } = acl;
        format!("{resource_type} {name:?} {pattern} {principal:?} {host} {operation:02} {permission}")
    });
    Ok(ListAclsResponse { acls: acls.into_iter().map(described).collect(), next_page_token })
}

pub(super) async fn create_acls(
    shared: &Shared,
    request: CreateAclsRequest,
) -> Result<CreateAclsResponse, Error> {
    let outcomes = shared.broker.add_acls(read_all(shared, request.acls)?).await;
    outcomes.into_iter().collect::<Result<(), _>>().blaming("acls")?;
    Ok(CreateAclsResponse {})
}

pub(super) async fn delete_acls(
    shared: &Shared,
    request: DeleteAclsRequest,
) -> Result<DeleteAclsResponse, Error> {
    let outcomes = shared.broker.remove_acls(read_all(shared, request.acls)?).await;
    outcomes.into_iter().collect::<Result<(), _>>().blaming("acls")?;
    Ok(DeleteAclsResponse {})
}

fn read_all(shared: &Shared, acls: Vec<Acl>) -> Result<Vec<access::Acl>, Error> {
    shared.commons.guard.check_enforces_acls().reported()?;
    if acls.len() > MAX_ACLS {
        return Err(Error::invalid("acls", format!("a request has at most {MAX_ACLS}")));
    }
    let checked = |(at, acl)| {
        let acl = read(acl)?;
        acl.check().map_err(|why| Error::invalid(format!("acls[{at}]"), why)).map(|()| acl)
    };
    acls.into_iter().enumerate().map(checked).collect()
}

fn read(acl: Acl) -> Result<access::Acl, Error> {
    let is_bare = !acl.principal.is_empty() && !acl.principal.contains(':');
    Ok(access::Acl {
        resource_type: term!(ResourceType, acl.resource_type)?.into(),
        pattern: term!(Pattern, acl.pattern)?.into(),
        operation: term!(Operation, acl.operation)?.into(),
        permission: term!(Permission, acl.permission)?.into(),
        principal: if is_bare { format!("User:{}", acl.principal) } else { acl.principal },
        name: acl.name,
        host: acl.host,
    })
}

fn described(acl: &access::Acl) -> Acl {
    Acl {
        principal: acl.principal.clone(),
        permission: acl.permission().name().into(),
        operation: acl.operation().name().into(),
        resource_type: acl.resource_type().name().into(),
        name: acl.name.clone(),
        pattern: acl.pattern().name().into(),
        host: acl.host.clone(),
    }
}
