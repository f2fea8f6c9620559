//! The REST API under access control.

use crate::*;

#[test]
fn the_api_has_the_brokers_users_and_their_rights() {
    let site = Site::start("");
    let address = site.http_port.address();
    let status = |request: &str| http(&address, request, b"").0;
    assert_eq!(["GET /", "GET /metrics", "GET /healthz"].map(status), [200; 3]);
    let description: Value =
        serde_json::from_str(&http(&address, "GET /api/openapi.json", b"").1).unwrap();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            assert_eq!(
                status(&format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""))),
                401,
                "{path}"
            );
        }
    }
    assert_eq!(status(&format!("GET /api/v1/topics\n{}", basic(ROOT, "a guess"))), 401);
    assert_eq!(
        status(&format!("GET /api/v1/topics\n{}", basic("ringmq-cluster", CLUSTER_SECRET))),
        401
    );
    assert_eq!(
        status(&format!(
            "GET /api/v1/topics\n{}\nOrigin: http://other.test",
            basic(ROOT, &secret_of(ROOT))
        )),
        403
    );

    for (request, body) in [
        ("PUT /tenants/shop", r#"{"limits": {"topics": 1}}"#),
        ("PUT /users/ann", r#"{"secret": "secret-of-ann", "tenant": "shop"}"#),
        ("PATCH /users/ann/policy", r#"{"grant": [{"resource": "*", "actions": ["All"]}]}"#),
        ("PUT /topics/Hidden", ""),
    ] {
        assert_eq!(site.api_as(ROOT, request, body).0, 200, "{request}");
    }
    for (request, body, status) in [
        ("PUT /topics/shop%25Orders", "", 200),
        ("POST /topics/shop%25Orders/messages", "m", 200),
        ("PUT /topics/shop%25More", "", 429),
        ("POST /topics/Hidden/messages", "m", 403),
        ("GET /topics/Hidden", "", 404),
        ("GET /users", "", 403),
        ("PATCH /quotas/tenant/shop", r#"{"limits": {"topics": null}}"#, 403),
    ] {
        let (found, answer) = site.api_as("ann", request, body);
        assert_eq!(found, status, "{request}: {answer}");
    }
    assert_says(
        &site.api_as("ann", "GET /session", "").1,
        &["\"tenant\":\"shop\"", "\"sees_cluster\":false"],
    );
    assert_eq!(site.api_as(ROOT, "PATCH /users/ann?confirm=true", r#"{"enabled": false}"#).0, 200);
    assert_eq!(site.api_as("ann", "GET /topics", "").0, 401);
}

#[test]
fn a_user_does_not_gain_the_brokers_own_address_by_going_through_it() {
    let folder = scratch();
    let file =
        write_private(&folder.path().join("acl.yml"), "globalWhiteRemoteAddresses: [127.0.0.1]");
    let site = Site::start(&format!("aclEnable=true\naclFile={}", file.display()));
    site.add_user("ann", &["Topic:t --actions pub --from 127.0.0.1"]);
    site.ok("topic create t");
    assert_eq!(site.api_as("ann", "POST /topics/t/messages", "m").0, 403);
    assert_eq!(site.api_as("ann", "PUT /topics/new", "").0, 403);
}
