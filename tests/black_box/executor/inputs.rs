//! What an action gets of batches, split elements, large bodies and group members.

use keylane_tests::{RECORDED, eventually};
use serde_json::json;

use super::Rig;

#[tokio::test]
async fn a_batch_is_a_json_array_with_other_bodies_as_strings() {
    let (rig, _) =
        Rig::with_executor(&format!("{RECORDED}batch = {{ size = 3, wait = '1h' }}")).await;

    for (id, body) in [("a", r#"{"n":1}"#), ("b", "plain \"text\""), ("c", "[2]")] {
        rig.publish("job", "key", id, body).await;
    }

    let call = rig.receiver().call("a").await;
    assert_eq!(call.json(), json!([{ "n": 1 }, "plain \"text\"", [2]]));
    assert_eq!(call.header("content-type"), Some("application/json"));
}

#[tokio::test]
async fn a_large_body_arrives_whole_and_its_elements_see_it() {
    let config = r#"
        [routes.whole]
        source = "job"
        http = { url = "$RECEIVER/whole" }
        [routes.each]
        source = "job"
        split = "body.items"
        http = { url = "$RECEIVER/{{ body.name }}/{{ item.n }}" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.ingest().await;
    let items = json!([{ "n": 0 }, { "n": 1, "large": "y".repeat(300_000) }, { "n": 2 }]);
    let body = json!({ "name": "big", "padding": "x".repeat(2 << 20), "items": items }).to_string();

    rig.post("job", "key", "one", body.clone()).await;

    assert!(rig.receiver().call("one").await.text() == body);
    for n in 0..3 {
        let call = rig.receiver().call(&format!("one#{n}")).await;
        assert_eq!(call.uri.path(), format!("/big/{n}"));
        assert!(call.json() == items[n]);
    }
}

#[tokio::test]
async fn a_member_s_action_is_told_its_index_version_and_host() {
    let config = r#"
        [groups.db]
        max = 1
        count = 1
        version = "v1"
        hosts = ["a"]
        start = { shell = 'echo "$KEYLANE_GROUP $KEYLANE_INDEX $KEYLANE_VERSION $KEYLANE_HOST $OWN" >member', env = { OWN = "{{ host }}-{{ index }}" } }
        stop = { shell = "true" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    eventually("the member to start", || async { rig.read("member").ends_with('\n') }).await;
    assert_eq!(rig.read("member"), "db 0 v1 a a-0\n");
}
