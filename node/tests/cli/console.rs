//! What the console lets through. Its pages are tested in a browser, by `scripts/console test`.

use tempfile::tempdir;

use crate::process::{Founders, Process, eventually, exchange, refusal, serve};

const LIST: &str = "/loglane.v1.AdminService/ListTopics";
const GRPC: &str = "Content-Type: application/grpc";

fn get(http: &str, path: &str, host: &str) -> (u16, String, String) {
    exchange(http, &format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n")).unwrap()
}

/// Sends an empty message with these headers, and gives the answer's status and head.
fn call(http: &str, path: &str, headers: &[&str]) -> (u16, String) {
    let headers = headers.join("\r\n");
    let request = format!("POST {path} HTTP/1.0\r\nContent-Length: 5\r\n{headers}\r\n\r\n\0\0\0\0\0");
    exchange(http, &request).map(|(status, head, _)| (status, head)).unwrap()
}

#[test]
fn it_answers_only_under_its_own_names_while_probes_need_none() {
    let dir = tempdir().unwrap();
    let flags = "--http-hosts Console.example,b.example --kafka-advertise node.example:9092";
    let mut node = Process::start(&mut serve(dir.path(), flags));
    let http = node.http();
    for host in [&*http, "localhost:1", "[::1]:9095", "console.EXAMPLE.", "b.example:80", "node.example"] {
        let (status, head, body) = get(&http, "/", host);
        assert_eq!(status, 200, "{host}");
        assert!(head.contains("content-security-policy: default-src 'none';"), "{head}");
        assert!(body.contains("<title>Loglane</title>"), "{body}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "a b", ""] {
        for path in loglane_console::paths().map(|path| path.replace("{method}", "ListTopics")) {
            let (status, _, body) = get(&http, &path, host);
            assert!(status == 403 && body.contains("--http-hosts"), "{host} {path}: {status}");
        }
        assert_eq!(
            call(&http, LIST, &[&format!("Host: {host}"), GRPC, "Sec-Fetch-Site: same-origin"]).0,
            403
        );
        for path in ["/healthz", "/readyz", "/metrics"] {
            assert_eq!(get(&http, path, host).0, 200, "{host} {path}");
        }
    }
}

#[test]
fn it_takes_calls_only_from_its_own_page() {
    let dir = tempdir().unwrap();
    let mut node = Process::start(&mut serve(dir.path(), "--http-hosts *"));
    let http = node.http();
    let cases: [(&[&str], u16); 10] = [
        (&[GRPC, "Sec-Fetch-Site: same-origin", "Origin: https://proxy.example"], 200),
        (&[GRPC, "Origin: http://a.example:9095"], 200),
        (&[GRPC], 200),
        (&[GRPC, "Sec-Fetch-Site: cross-site"], 403),
        (&[GRPC, "Sec-Fetch-Site: same-site"], 403),
        (&[GRPC, "Origin: http://a.example:8080"], 403),
        (&[GRPC, "Origin: http://other.example:9095"], 403),
        (&[GRPC, "Origin: null"], 403),
        (&["Content-Type: text/plain"], 415),
        (&[], 415),
    ];
    for (headers, expected) in cases {
        let (status, head) = call(&http, LIST, &[headers, &["Host: a.example:9095"]].concat());
        assert_eq!(status, expected, "{headers:?}");
        assert!(!head.contains("grpc-status") && !head.contains("access-control"), "{head}");
    }
    let preflight =
        format!("OPTIONS {LIST} HTTP/1.0\r\nHost: a.example\r\nOrigin: http://other.example\r\n\r\n");
    assert_eq!(exchange(&http, &preflight).unwrap().0, 405);
    assert_eq!(get(&http, LIST, "a.example").0, 405);
    let (_, head) = call(&http, "/loglane.v1.AdminService/DescribeGroup", &["Host: a.example", GRPC]);
    assert!(head.contains("loglane-reason: INVALID_ARGUMENT"), "{head}");
}

#[test]
fn a_node_without_a_cluster_serves_the_page_and_says_why_it_has_no_answers() {
    let (dir, founders) = (tempdir().unwrap(), Founders::new());
    let (_node, http) = (Process::start(&mut founders.node(dir.path(), 1)), founders.http(1));
    eventually("HTTP answers", || crate::process::get(&http, "/healthz"));
    assert_eq!(get(&http, "/", &http).0, 200);
    let (_, head) = call(&http, LIST, &["Host: localhost", GRPC]);
    assert!(head.contains("loglane-reason: UNAVAILABLE") && head.contains("founders"), "{head}");
}

#[test]
fn an_address_in_place_of_a_host_name_is_refused() {
    let dir = tempdir().unwrap();
    let said = refusal(&mut serve(dir.path(), "--http-hosts https://console.example"), 2);
    assert!(said.contains("without scheme or port"), "{said}");
}
