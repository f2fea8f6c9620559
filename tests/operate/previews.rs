//! What was previewed is what gets applied, and no input is taken and then not obeyed.

use std::io::Write;

use crate::*;

/// Returns the dry run's answer, and the request that confirms it.
#[track_caller]
pub fn preview(site: &Site, request: &str, body: &str) -> (Value, String) {
    let plan = site.api(200, &format!("{request}?dry_run=true"), body);
    let confirm = format!("{request}?plan_id={}", plan["plan_id"].as_str().unwrap());
    (plan, confirm)
}

#[track_caller]
pub fn refused(site: &Site, status: u16, request: &str, body: &str, phrase: &str) {
    assert_says(site.api(status, request, body)["error"].as_str().unwrap(), &[phrase]);
}

fn with_orders() -> Site {
    let site = Site::start(1, "");
    site.ok("topic create Orders --queues 1");
    site
}

#[test]
fn a_confirmed_rewind_goes_where_it_was_shown_to() {
    let (site, rewind) = (with_orders(), "POST /groups/billing/rewind");
    let offset = || site.offset(0, "billing", "Orders", 0).unwrap();
    site.fill(0, "Orders", 0, 3);
    site.commit(0, "billing", "Orders", 0, 1);
    for to in ["latest", "-1ms"] {
        let (body, end) = (json!({ "to": to }).to_string(), site.pull("other", "Orders", 0, 32));
        a_moment();
        let (shown, confirm) = preview(&site, rewind, &body);
        site.fill(0, "Orders", 0, 5);
        a_moment();
        assert_eq!(site.api(200, &confirm, &body)["steps"], shown["steps"]);
        assert_eq!(offset(), end as u64, "{to}");
        refused(&site, 409, &confirm, &body, "no such plan");
    }

    let (_, confirm) = preview(&site, rewind, r#"{"to": "latest"}"#);
    refused(&site, 409, &confirm, r#"{"to": "earliest"}"#, "something else");
    let (_, confirm) = preview(&site, rewind, r#"{"to": "latest"}"#);
    site.ok("group rewind billing -1h30m -y");
    refused(&site, 409, &confirm, r#"{"to": "latest"}"#, "skipped would be 13, not 5");
    assert_eq!(offset(), 0);
}

#[test]
fn a_confirmed_resend_leaves_the_letters_that_came_since() {
    let (site, resend) = (with_orders(), "POST /dead-letters/billing/resend");
    site.give_up("billing", &site.fill(0, "Orders", 0, 1));
    let (shown, confirm) = preview(&site, resend, "");
    (0..3).for_each(|_| site.give_up("billing", &site.fill(0, "Orders", 0, 1)));
    assert_eq!([&shown["resent"], &site.api(200, &confirm, "")["resent"]], [1, 1]);
    assert_eq!(site.brokers[0].read(&queue("%RETRY%billing", 0)).len(), 1);
    assert_eq!(site.api(200, &format!("{resend}?confirm=true"), "")["resent"], 3);
}

#[test]
fn a_plan_that_has_changed_is_refused() {
    let mut site = with_orders();
    site.ok("group create billing");
    let retention = r#"{"values": {"fileReservedTime": "100"}}"#;
    for (request, body, meanwhile) in [
        ("PATCH /settings", retention, "config set fileReservedTime=200 -y"),
        ("DELETE /topics/Orders", "", "send Orders late"),
    ] {
        let (_, confirm) = preview(&site, request, body);
        site.ok(meanwhile);
        refused(&site, 409, &confirm, body, "has changed");
    }
    assert_eq!(site.json("topic show Orders")["topic"]["messages"], 1);

    let (_, confirm) = preview(&site, "DELETE /groups/billing", "");
    site.add("");
    site.brokers[1].create_group("billing");
    refused(&site, 409, &confirm, "", "something else");
    for request in ["DELETE /groups/billing", "DELETE /topics/Orders"] {
        let (_, confirm) = preview(&site, request, "");
        refused(&site, 400, &format!("{confirm}&dry_run=true"), "", "one of the two");
        assert_eq!(site.api(200, &confirm, "")["is_applied"], true);
    }
}

#[test]
fn a_plan_that_changes_while_a_terminal_asks_is_refused() {
    let site = with_orders();
    let delete = ringmq(["topic", "delete", "Orders", "-n", &site.name_server.address()]);
    let words = Vec::from_iter(delete.get_args().map(|it| format!("'{}'", it.display())));
    for is_sent_to in [true, false] {
        let (input, mut keyboard) = std::io::pipe().unwrap();
        let mut terminal = std::process::Command::new("script");
        terminal.args(["-qec", &format!("setpriv {}", words.join(" ")), "/dev/null"]).stdin(input);
        let mut asking = Process::spawn(terminal);
        asking.wait_for("Go ahead?");
        is_sent_to.then(|| site.fill(0, "Orders", 0, 2));
        keyboard.write_all(b"y\n").unwrap();
        asking.wait_for(if is_sent_to { "deleted would be 2, not 0" } else { "Done." });
        assert_eq!(asking.wait().success(), !is_sent_to);
    }
}

#[test]
fn repeating_a_rewind_keeps_its_undo_point() {
    let site = with_orders();
    site.fill(0, "Orders", 0, 8);
    let offset = || site.offset(0, "billing", "Orders", 0).unwrap();
    let rewind = |words: &str| site.ok(&format!("group rewind billing {words} -y"));
    let consume_to = |to| {
        site.pull("billing", "Orders", offset() as i64, 1);
        site.commit(0, "billing", "Orders", 0, to);
        assert_eq!(offset(), to);
    };
    let undo = || (rewind("--undo"), offset()).1;
    site.commit(0, "billing", "Orders", 0, 5);

    // Other words for the same place move nothing.
    ["-15m", "-15m", "earliest"].into_iter().for_each(|to| _ = rewind(to));
    consume_to(2);
    assert_says(&rewind("-15m"), &["repeats the last rewind"]);
    assert_eq!([undo(), undo(), undo()], [5, 0, 5]);

    rewind("-15m");
    consume_to(7);
    rewind("-15m");
    assert_eq!(undo(), 7);

    rewind("latest");
    site.fill(0, "Orders", 0, 2);
    rewind("latest");
    assert_eq!([offset(), undo()], [10, 7]);

    rewind("latest");
    rewind("earliest");
    assert_eq!(undo(), 10);
}

#[test]
fn times_keep_their_zone_and_a_date_its_whole_day() {
    let site = with_orders();
    site.fill(0, "Orders", 0, 1);
    site.commit(0, "billing", "Orders", 0, 1);
    let stored = site.brokers[0].read(&queue("Orders", 0))[0].store_timestamp;
    let found = |query: &str| {
        let found = site.api(200, &format!("GET /topics/Orders/messages?{query}"), "");
        found["messages"].as_array().unwrap().len()
    };
    // These two never have the same date.
    let [east, west] = ["Pacific/Kiritimati", "Etc/GMT%2B12"];
    let day = &ringmq_admin::time::Zone::new(Some(east)).unwrap().show(stored)[..10];
    assert_eq!([east, west].map(|zone| found(&format!("from={day}&to={day}&zone={zone}"))), [1, 0]);
    let found = site.json(&format!("message find Orders --from {day}[{east}] --to {day}[{east}]"));
    assert_eq!(column(&found["messages"], "body"), json!(["m0"]));

    let body = r#"{"to": "2025-03-01T14:30:00[Asia/Shanghai]", "zone": "Europe/Paris"}"#;
    let (plan, _) = preview(&site, "POST /groups/billing/rewind", body);
    assert_says(&plan["steps"].to_string(), &["2025-03-01 07:30:00.000 +01:00"]);
    refused(&site, 400, "GET /topics/Orders/messages?zone=Mars", "", "not a time zone");
}

#[test]
fn input_that_would_have_no_effect_is_refused() {
    let site = with_orders();
    let description: Value =
        serde_json::from_str(&site.http("GET /api/openapi.json", "").1).unwrap();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let path = path.replace("/api/v1", "").replace(['{', '}'], "");
            let request = format!("{} {path}", method.to_uppercase());
            refused(&site, 400, &format!("{request}?unheard=1"), "", "unheard");
            if operation.pointer("/requestBody/content/application~1octet-stream").is_none() {
                refused(&site, 400, &request, r#"{"unheard": 1}"#, "body");
            }
        }
    }
    refused(&site, 400, "GET /cluster?history=601", "", "600 seconds");
    refused(&site, 400, "GET /dead-letters/billing?limit=10001", "", "10,000");
    for words in ["user list", "acl list", "tenant list", "tenant show shop"] {
        site.refuses(&format!("{words} --broker b0"), &["--broker is for changes"]);
    }
    let mut drain = site.ringmq("cluster drain b0 --no-wait --timeout 5s");
    assert!(!drain.wait().success());
    assert_says(&drain.stderr(), &["cannot be used with"]);

    let keyed = Vec::from_iter(["a", "b"].map(|body| Message::new(body).with_key("k")));
    let id = site.send(0, "Orders", 0, &keyed).offset_ids[0];
    for (query, bodies) in [
        ("key=k&offset=1".into(), json!(["b"])),
        (format!("id={id}&to=-1h"), json!([])),
        (format!("id={id}&queue=1"), json!([])),
    ] {
        let found = site.api(200, &format!("GET /topics/Orders/messages?{query}"), "");
        assert_eq!(column(&found["messages"], "body"), bodies, "{query}");
    }
}
