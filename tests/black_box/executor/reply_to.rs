//! `Keylane-Reply-To`.

use async_nats::{HeaderMap, Subscriber};
use futures_util::StreamExt;
use keylane_tests::{Reason, in_time};
use serde_json::{Value, json};

use super::Rig;

const ROUTES: &str = r#"
    takeover = "1s"
    [routes.each]
    source = "job"
    split = "body"
    key = "{{ item }}"
    shell = 'sh hold.sh "$KEYLANE_KEY"; printf "$KEYLANE_KEY"'
    result = true
    [routes.never]
    source = "job"
    when = "false"
    exec = ["true"]
"#;

async fn ask(rig: &Rig, source: &str, id: &str, reply_to: &str, body: Value) -> Subscriber {
    let client = rig.broker.client().await;
    let replies = client.subscribe(reply_to.to_owned()).await.unwrap();
    let mut headers = HeaderMap::new();
    headers.insert("Keylane-Id", id);
    headers.insert("Keylane-Reply-To", reply_to);
    let (subject, body) = (format!("keylane.in.{source}"), body.to_string().into());
    client.request_with_headers(subject, headers, body).await.unwrap();
    replies
}

async fn reply(replies: &mut Subscriber) -> Value {
    serde_json::from_slice(&in_time("the reply", replies.next()).await.unwrap().payload).unwrap()
}

fn summary(list: &Value) -> Vec<String> {
    let said = |it: &Value| it["result"].as_str().or(it["reason"].as_str()).unwrap().to_owned();
    list.as_array().unwrap().iter().map(said).collect()
}

#[tokio::test]
async fn one_list_comes_in_order_across_a_takeover_and_for_duplicates_too() {
    let (rig, _) = Rig::with_executor(ROUTES).await;
    rig.let_go("b");
    let mut first = ask(&rig, "job", "one", "_INBOX.first", json!(["a", "b"])).await;
    rig.outcome("one#1").await;
    let mut during = ask(&rig, "job", "one", "_INBOX.during", json!(["a", "b"])).await;
    rig.coordinator.kill().await;
    rig.coordinator().await;
    rig.let_go("a");

    assert_eq!(summary(&reply(&mut first).await), ["a", "b", "filtered"]);
    assert_eq!(summary(&reply(&mut during).await), ["a", "b", "filtered"]);
    let mut lost = ask(&rig, "misspelt", "two", "_INBOX.lost", json!(0)).await;
    assert_eq!(summary(&reply(&mut lost).await), ["unrouted"]);
}

#[tokio::test]
async fn a_list_that_outgrows_a_message_gives_up_its_results_and_says_so() {
    let config = "[routes.job]\nsplit = 'body'\nshell = 'yes | head -c 40000'\nresult = true";
    let (rig, _) = Rig::with_executor(config).await;
    let list = reply(&mut ask(&rig, "job", "one", "_INBOX.a", json!(vec![0; 30])).await).await;
    assert_eq!(list.as_array().unwrap().len(), 30);
    assert!(list[29]["result_error"].as_str().unwrap().contains("do not fit in one message"));
}

#[tokio::test]
async fn any_subject_but_an_inbox_makes_the_event_invalid() {
    let (rig, _) = Rig::with_executor("[routes.job]\nexec = ['true']").await;
    for (id, subject) in
        [("own", "keylane.control.commands"), ("wild", "_INBOX.>"), ("bare", "_INBOX")]
    {
        ask(&rig, "job", id, subject, json!(0)).await;
        let outcome = rig.outcome(id).await;
        assert_eq!(outcome.reason, Some(Reason::Invalid));
        assert!(outcome.detail.unwrap().contains("must be a subject under _INBOX."));
    }
}
