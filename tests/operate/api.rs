//! The REST API, health, and the name server's address list.

use crate::*;

#[test]
fn messages_are_sent_and_read_as_with_curl() {
    let site = Site::start(2, "");
    assert_says(&site.api(404, "POST /topics/Orders/messages", "x").to_string(), &["no topic"]);
    site.api(200, "PUT /topics/Orders", r#"{"queues": 1}"#);
    let sent = site.api(200, "POST /topics/Orders/messages?tag=paid&keys=k1+k2", HOSTILE);
    let found = site.api(200, "GET /topics/Orders/messages?key=k2", "");
    let message = fields(&found["messages"][0], "id body tag keys");
    assert_eq!(message, json!([sent["id"], HOSTILE, "paid", ["k1", "k2"]]));
    assert_eq!(found, site.json("message find Orders --key k2"));
    let timeline =
        site.api(200, &format!("GET /messages/{}", sent["offset_id"].as_str().unwrap()), "");
    assert_eq!(timeline["message"], found["messages"][0]);

    for (request, body, phrase) in [
        ("POST /topics/Orders/messages", "", "needs a body"),
        ("POST /topics/Orders/messages?delay=soon", "x", "delay"),
        ("GET /topics/Orders/messages?limt=1", "", "limt"),
        ("GET /topics/Orders/messages?limit=0", "", "limit"),
        ("PATCH /topics/Orders", "{", "does not fit"),
        ("PATCH /topics/Orders", r#"{"queues": -1}"#, "does not fit"),
        ("PATCH /settings", r#"{"values": {"listenPort": "1"}}"#, "remotely"),
    ] {
        assert_says(site.api(400, request, body)["error"].as_str().unwrap(), &[phrase]);
    }
}

#[test]
fn what_destroys_needs_confirming() {
    let site = Site::start(1, "");
    site.api(200, "PUT /topics/Orders", "");
    site.fill(0, "Orders", 0, 3);
    site.commit(0, "billing", "Orders", 0, 3);
    for (request, body) in [
        ("POST /groups/billing/rewind", r#"{"to": "earliest"}"#),
        ("PATCH /settings", r#"{"values": {"fileReservedTime": "1"}}"#),
        ("PUT /brokers/b0/drain", ""),
        ("DELETE /groups/billing", ""),
        ("DELETE /topics/Orders", ""),
    ] {
        assert_says(&site.api(409, request, body).to_string(), &["confirm=true"]);
        assert_eq!(site.api(200, &format!("{request}?dry_run=true"), body)["is_applied"], false);
        assert_eq!(site.api(200, &format!("{request}?confirm=true"), body)["is_applied"], true);
    }
    assert_eq!(site.api(200, "GET /topics", "")["total"], 0);
}

#[test]
fn every_question_in_the_description_is_answered() {
    let site = Site::start(1, "");
    site.ok("topic create Orders");
    site.ok("group create billing");
    let id = site.fill(0, "Orders", 0, 1).offset_ids[0].to_string();
    let description: Value =
        serde_json::from_str(&site.http("GET /api/openapi.json", "").1).unwrap();
    let paths = description["paths"].as_object().unwrap();
    let questions = Vec::from_iter(paths.iter().filter(|(_, it)| it["get"].is_object()));
    assert!(questions.len() > 10);
    for (path, _) in questions {
        let names =
            [("{topic}", "Orders"), ("{group}", "billing"), ("{broker}", "b0"), ("{id}", &id)];
        let path = names.iter().fold(path.clone(), |path, (name, it)| path.replace(name, it));
        let (status, answer) = site.http(&format!("GET {path}"), "");
        assert_eq!(status, 200, "{path}: {answer}");
    }
}

#[test]
fn other_sites_cannot_drive_it() {
    let site = Site::start(1, "httpAllowedHosts=mq.test");
    for header in ["Origin: http://other.test", "Host: other.test", "Sec-Fetch-Site: cross-site"] {
        site.api(403, &format!("PUT /topics/Orders\n{header}"), "");
    }
    assert_eq!(site.http("GET /\nHost: other.test", "").0, 403);
    assert_eq!(site.http("GET /metrics\nHost: other.test", "").0, 200);
    assert_eq!(site.api(200, "GET /topics", "")["total"], 0);
    site.api(200, "PUT /topics/Orders\nHost: mq.test\nOrigin: https://mq.test", "");
}

#[test]
fn a_full_disk_is_not_ready_and_a_failed_one_not_healthy() {
    let Some(disk) = LoopDisk::new("ext4", 512) else { return };
    let site = Site::start(1, &format!("{}\ndiskMinFreeBytes=", disk.setting()));
    site.ok("topic create Orders");
    let statuses = || ["GET /healthz", "GET /readyz"].map(|it| site.http(it, "").0);
    assert_eq!(statuses(), [200, 200]);
    disk.occupy(95);
    eventually("it is not ready", || statuses() == [200, 503]);
    disk.occupy(0);
    eventually("it is ready again", || statuses() == [200, 200]);
    site.fill(0, "Orders", 0, 1);
    let client = site.brokers[0].client();
    let fail =
        |id| block_on(client.send("p", &queue("Orders", id), &[Message::new("x")])).unwrap_err();

    // This queue's log has no segment yet, and cannot create one.
    disk.cut_power();
    fail(1);
    assert_eq!(statuses()[1], 503);
    fail(0);
    eventually("it is not healthy", || statuses() == [503, 503]);
}

#[test]
fn a_name_server_tells_clients_where_the_name_servers_are() {
    let ports = [Port::claim(), Port::claim()];
    let listed = "10.0.0.1:9876;10.0.0.2:9876";
    let alone = NameServer::start(&format!("httpListenAddress={}", ports[0].address()));
    let _other = NameServer::start(&format!(
        "httpListenAddress={}\nnamesrvAddr={listed}",
        ports[1].address()
    ));
    let answers =
        ports.each_ref().map(|it| http(&it.address(), "GET /rocketmq/nsaddr?nofix=1", b""));
    assert_eq!(answers, [(200, alone.address() + "\n"), (200, format!("{listed}\n"))]);
}
