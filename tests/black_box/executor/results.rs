//! `result = true`, `pass_headers` and `slot`.

use async_nats::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use keylane_tests::{Answer, Outcome, in_time, python};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Rig, expect_done, expect_failed};

const LIMIT: usize = 64 << 10;

fn bytes(outcome: &Outcome) -> Option<Vec<u8>> {
    let binary = outcome.result_base64.as_ref().map(|text| BASE64_STANDARD.decode(text).unwrap());
    outcome.result.clone().map(String::into_bytes).or(binary)
}

/// The route `job` must give back the body that it is sent.
async fn echoes_whole(rig: &Rig) {
    let every_byte = Vec::from_iter((0..=255).cycle().take(LIMIT));
    let text = "é\r\n\"".repeat(LIMIT / 5).into_bytes();
    for (id, body) in [("empty", Vec::new()), ("text", text), ("binary", every_byte)] {
        let outcome = rig.outcome_of("job", id, body.clone()).await;
        expect_done(&outcome);
        assert!(bytes(&outcome) == Some(body), "{id}: {:?}", outcome.result_error);
        assert_eq!(outcome.result_base64.is_some(), id == "binary");
    }
    let outcome = rig.outcome_of("job", "large", vec![b'x'; LIMIT + 1]).await;
    expect_done(&outcome);
    assert_eq!((outcome.attempts, bytes(&outcome)), (Some(1), None));
    assert!(outcome.result_error.unwrap().contains("larger than 65536 bytes"));
}

#[tokio::test]
async fn a_command_s_result_is_its_stdout() {
    let (rig, _) =
        Rig::with_executor("[routes.job]\nshell = 'echo noise >&2; cat'\nresult = true").await;
    echoes_whole(&rig).await;
    assert_eq!(expect_done(&rig.outcome("empty").await), "noise\n");
    rig.run(&["show", "large"]).await.says("larger than 65536 bytes");
}

#[tokio::test]
async fn a_request_s_result_is_its_response() {
    let (rig, _) = Rig::with_executor("[routes.job]\nhttp.url = '$RECEIVER'\nresult = true").await;
    rig.receiver().answer(|call| Answer::ok().body(call.body.clone()));
    echoes_whole(&rig).await;
    rig.receiver().answer(|_| Answer::status(422).body("no such card"));
    let refused = rig.outcome_of("job", "refused", "").await;
    expect_failed(&refused, 1, "422");
    assert_eq!(refused.result.as_deref(), Some("no such card"));
}

#[tokio::test]
async fn a_response_that_stalls_is_done_before_its_time_out_and_says_that_it_has_no_result() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (rig, _) = Rig::with_executor(&format!(
        "[routes.job]\nhttp.url = '{url}'\nresult = true\ntimeout = '8s'"
    ))
    .await;
    rig.publish("job", "key", "one", "").await;
    let (mut socket, _) = in_time("the request", listener.accept()).await.unwrap();
    socket.read_u8().await.unwrap();
    socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").await.unwrap();

    let outcome = rig.outcome("one").await;
    expect_done(&outcome);
    assert_eq!((outcome.attempts, bytes(&outcome)), (Some(1), None));
    assert!(outcome.result_error.unwrap().contains("after 4 bytes"));
}

#[tokio::test]
async fn a_queue_group_s_reply_is_the_result() {
    let config = "[routes.job]\npublish = { subject = 'work', mode = 'request' }\nresult = true";
    let (rig, _) = Rig::with_executor(config).await;
    let client = rig.broker.client().await;
    let mut requests = client.queue_subscribe("work", "workers".into()).await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            client.publish(request.reply.unwrap(), request.payload).await.unwrap();
        }
    });
    echoes_whole(&rig).await;
}

#[tokio::test]
async fn a_worker_s_result_is_its_text_or_its_json() {
    let Some(python) = python("json") else { return };
    let config = format!("[routes.job]\nworker = [{python:?}, 'echo.py']\nresult = true");
    let (rig, _) = Rig::with_executor(&config).await;
    rig.write(
        "echo.py",
        "import json, os\nfor task in map(json.loads, open(3)):\n    \
         print(json.dumps({'task': task['task'], 'result': task['body']}), file=open(4, 'w', closefd=False), flush=True)",
    );
    let text = "é\n".repeat(LIMIT / 3);
    assert!(rig.outcome_of("job", "text", text.clone()).await.result == Some(text));
    let object = rig.outcome_of("job", "json", r#"{"cents":5}"#).await;
    assert_eq!(object.result.as_deref(), Some(r#"{"cents": 5}"#));
    let large = rig.outcome_of("job", "large", "x".repeat(LIMIT + 1)).await;
    expect_done(&large);
    assert!(large.result.is_none() && large.result_error.is_some());
}

#[tokio::test]
async fn a_result_that_holds_a_secret_is_not_kept() {
    let config =
        "[routes.job]\nshell = 'echo $TOKEN'\nenv.TOKEN = { file = 'token' }\nresult = true";
    let rig = Rig::new(config).await;
    rig.write("token", "a-secret-token");
    rig.executor("first").await;
    let outcome = rig.outcome_of("job", "one", "").await;
    assert_eq!((expect_done(&outcome), bytes(&outcome)), ("[secret]\n", None));
    assert!(outcome.result_error.unwrap().contains("holds a secret"));
}

#[tokio::test]
async fn the_named_headers_are_passed_on_and_templates_know_the_slot() {
    let config = r#"
        [routes.call]
        source = "job"
        http = { url = "$RECEIVER", headers = { X-Slot = "s{{ slot }}", X-Tenant-Own = "mine" } }
        pass_headers = ["X-Request-Id", "x-tenant-*"]
        [routes.forward]
        source = "job"
        publish = { subject = "target.{{ slot }}", mode = "core" }
        pass_headers = ["*"]
    "#;
    let rig = Rig::new(config).await;
    rig.spawn(&["executor", "--slot", "3"]);
    let client = rig.broker.client().await;
    let mut messages = client.subscribe("target.3").await.unwrap();
    let mut headers = HeaderMap::new();
    for (name, value) in [
        ("Keylane-Id", "one"),
        ("Keylane-Fence", "1"),
        ("Authorization", "Bearer secret"),
        ("X-Request-Id", "r1"),
        ("X-Tenant-Id", "acme"),
        ("X-Tenant-Own", "theirs"),
        ("X-Other", "no"),
    ] {
        headers.insert(name, value);
    }
    client.request_with_headers("keylane.in.job", headers, "".into()).await.unwrap();

    let call = rig.receiver().call("one").await;
    let names = ["x-request-id", "x-tenant-id", "x-tenant-own", "x-slot", "x-other"];
    assert_eq!(
        names.map(|name| call.header(name).unwrap_or("-")),
        ["r1", "acme", "mine", "s3", "-"]
    );
    let headers = in_time("the message", messages.next()).await.unwrap().headers.unwrap();
    assert_eq!(headers.get("x-other").unwrap().as_str(), "no");
    assert!(headers.get("authorization").is_none() && headers.get("keylane-fence").is_none());
}

#[tokio::test]
async fn check_refuses_what_could_never_work() {
    let rig = Rig::new("[routes.job]\nexec = ['true']").await;
    for (keys, why) in [
        ("publish.subject = 'a'\nresult = true", "only a request has a reply"),
        ("exec = ['true']\non_done = { source = 'job', send = 'result' }", "add result = true"),
        ("exec = ['true']\non_dead = { source = 'jobs' }", "no route reads the source"),
        ("exec = ['true']\npass_headers = ['x-a']", "needs `http` or `publish`"),
        ("http.url = 'http://a'\npass_headers = ['Authorization']", "never passed on"),
        ("http.url = 'http://a'\npass_headers = ['*-id']", "cannot name headers"),
        ("exec = ['true']\nkey = '{{ slot }}'", "`slot` is not yet known in `key`"),
        ("http.url = 'http://a'\ngrace = '1m'", "`grace` needs"),
    ] {
        rig.write("other.toml", format!("[routes.job]\n{keys}"));
        rig.run(&["check", "--config", "other.toml"]).await.expect(2).says(why);
    }
    // Release 0.1 let a template's own variables have these names.
    let own = "[routes.job]\nexec = ['true']\nkey = '{% set slot = 1 %}{{ slot }}'";
    rig.write("other.toml", own);
    rig.run(&["check", "--config", "other.toml"]).await.expect(0);
}
