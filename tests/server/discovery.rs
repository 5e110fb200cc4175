//! How discovery and OpenAPI are served. What they say is compared with kube-apiserver elsewhere.

use std::io::Read;

use lodger_harness::Request;

use crate::{SHARED, assert_contains};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

#[test]
fn documents_have_etags_and_come_gzipped_on_request() {
    let client = SHARED.default_tenant().client();
    for (path, accept, sample) in [
        ("/apis", AGGREGATED, "APIGroupDiscoveryList"),
        ("/api/v1", "*/*", "APIResourceList"),
        ("/openapi/v3/apis/apps/v1", "application/json", r#""openapi":"3.0"#),
        ("/openapi/v2", "application/json", r#""swagger":"2.0""#),
        ("/openapi/v2", PROTOBUF, "\n\x032.0"),
    ] {
        let request = || Request::get(path).header("accept", accept);
        let plain = client.send(request().header("accept-encoding", "gzip;q=0"));
        assert!(plain.code == 200 && plain.text().contains(sample), "{path}: {plain:?}");

        let (gzipped, mut unpacked) = (client.send(request().header("accept-encoding", "br, gzip")), Vec::new());
        assert_eq!(gzipped.header("content-encoding"), Some("gzip"), "{path}");
        flate2::read::GzDecoder::new(&gzipped.body[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == plain.body, "{path}");

        let unchanged = client.send(request().header("if-none-match", plain.header("etag").unwrap()));
        assert_eq!((unchanged.code, unchanged.body.len()), (304, 0), "{path}");
        assert_eq!(client.send(request().header("if-none-match", "\"other\"")).code, 200, "{path}");
    }
}

#[test]
fn a_hashed_url_is_immutable_and_a_stale_one_redirects() {
    let client = SHARED.default_tenant().client();
    let index = client.get("/openapi/v3").ok();
    let url = index["paths"]["apis/batch/v1"]["serverRelativeURL"].as_str().unwrap();
    assert_contains(client.get(url).header("cache-control").unwrap(), &["immutable"]);
    let stale = client.get("/openapi/v3/apis/batch/v1?hash=0");
    assert_eq!((stale.code, stale.header("location")), (301, Some(url)));
}

#[test]
fn a_missing_resource_is_named() {
    let client = SHARED.default_tenant().client();
    for (path, expected) in [
        ("/apis/shop.example.com/v2/carts", ["shop.example.com", "v2", "carts"]),
        ("/apis/apps/v1/namespaces/default/deployments/a/size", ["apps", "v1", "deployments/size"]),
    ] {
        let status = client.get(path).json();
        assert_eq!(status["code"], 404);
        assert_contains(status["message"].as_str().unwrap(), &expected);
    }
}
