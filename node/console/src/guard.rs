//! Keeps other web sites from using the console through a visitor's browser, which can reach loopback and may
//! hold a login.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Console;

/// On every answer. The page can run only its own files, turn no string into markup, and be in no frame.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The host names under which the console answers.
///
/// A site that points its own name at this node (DNS rebinding) is the console's origin to the browser, and only
/// the `Host` header gives it away. Nobody can do that with an IP address or `localhost`, so those always pass.
#[derive(Debug)]
pub enum Hosts {
    Any,
    Named(Vec<String>),
}

impl Hosts {
    /// The name `*` stands for any.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.into_iter().map(canonical).collect();
        if names.iter().any(|name| name == "*") { Self::Any } else { Self::Named(names) }
    }

    fn allow(&self, header: &str) -> bool {
        let Self::Named(names) = self else { return true };
        header.parse::<Authority>().is_ok_and(|authority| {
            let host = canonical(authority.host());
            host == "localhost"
                || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || names.contains(&host)
        })
    }
}

fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

pub(crate) async fn check(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&console.hosts, request.method(), request.headers()) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(hosts: &Hosts, method: &Method, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    if !hosts.allow(host) {
        let why = "The console does not answer under this host name. Open it by the node's IP address, or start \
                   the node with the name in --http-hosts.\n";
        return Some((StatusCode::FORBIDDEN, why));
    }
    // The files hold no data, and links from other sites must work.
    if method.is_safe() {
        return None;
    }
    let is_own = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site == "same-origin",
        // Browsers send only this to a plain HTTP address beyond loopback.
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, it)| it.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    if !is_own {
        return Some((StatusCode::FORBIDDEN, "The console takes no calls from other sites.\n"));
    }
    // No form can send this type, and another site's script needs a permission for it that is never given.
    (header("content-type") != Some("application/grpc"))
        .then_some((StatusCode::UNSUPPORTED_MEDIA_TYPE, "A call's Content-Type must be application/grpc.\n"))
}
