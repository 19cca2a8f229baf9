//! Requests and messages that are not idempotent, when nobody knows whether they took effect.

use async_nats::jetstream::stream;
use futures_util::StreamExt;
use keylane_tests::{Answer, Pipeline, Port, Proxy, eventually, in_time};
use tokio::{io::AsyncReadExt, net::TcpListener};

use super::{Rig, expect_done, expect_failed};

/// Waits until `why` says that the key is held because its action may have taken effect.
async fn held(pipeline: &Pipeline, key: &str) {
    eventually(&format!("{key} to be held"), || async {
        let why = pipeline.run(&["why", key]).await.stdout;
        assert!(pipeline.outcomes().await.iter().all(|outcome| &*outcome.key != key));
        if why.contains("held") && why.contains("may have taken effect") {
            Ok(())
        } else {
            Err(why)
        }
    })
    .await;
}

#[tokio::test]
async fn a_request_that_got_no_answer_holds_its_key_and_one_never_sent_fails() {
    let (listener, closed) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Port::reserve());
    let config = format!(
        "routes.dropped = {{ http.url = 'http://{}', idempotent = false }}
         routes.refused = {{ http.url = 'http://{}', idempotent = false }}
         routes.job = {{ http.url = '$RECEIVER', idempotent = false }}",
        listener.local_addr().unwrap(),
        closed.addr()
    );
    let (rig, _) = Rig::with_executor(&config).await;
    rig.receiver().answer(|call| Answer::status(call.text().parse().unwrap_or(200)));

    rig.publish("dropped", "card", "charge", "!").await;
    rig.publish("job", "card", "behind", "").await;
    let (mut socket, _) = in_time("the request", listener.accept()).await.unwrap();
    while socket.read_u8().await.unwrap() != b'!' {}
    drop(socket);

    held(&rig, "card").await;
    for status in ["502", "504"] {
        rig.publish("job", status, status, status).await;
        held(&rig, status).await;
    }
    expect_failed(&rig.outcome_of("job", "answered", "500").await, 1, "500");
    expect_failed(&rig.outcome_of("refused", "unsent", "").await, 1, "refused");
    assert_eq!(rig.receiver().ids(), ["502", "504", "answered"]);

    rig.run(&["unlock", "card", "--as", "done"]).await.expect(0);
    expect_done(&rig.outcome("charge").await);
    expect_done(&rig.outcome("behind").await);
}

#[tokio::test]
async fn a_message_whose_answer_is_lost_holds_its_key_and_one_that_nobody_takes_fails() {
    let route = |mode| {
        format!(
            "[routes.{mode}]\nidempotent = false\n\
             publish = {{ subject = 'to.{{{{ key }}}}', mode = '{mode}' }}\n"
        )
    };
    let rig = Rig::new(&["jetstream", "request"].map(route).concat()).await;
    let proxy = Proxy::to(rig.broker.addr());
    rig.spawn(&["executor", "--nats", &proxy.url()]).slot().await;
    expect_failed(&rig.outcome_of("jetstream", "unstored", "").await, 1, "no stream takes");
    expect_failed(&rig.outcome_of("request", "unheard", "").await, 1, "no responders");

    let subjects = vec!["to.stored".into()];
    let config = stream::Config { name: "TARGET".into(), subjects, ..Default::default() };
    let target = rig.jetstream().await.create_stream(config).await.unwrap();
    let lost = proxy.lose_reply(r#""stream":"TARGET""#);
    rig.publish("jetstream", "stored", "stored", "").await;
    lost.await;
    held(&rig, "stored").await;
    assert_eq!(target.get_info().await.unwrap().state.messages, 1);

    let client = rig.broker.client().await;
    let mut requests = client.subscribe("to.heard").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    rig.publish("request", "heard", "heard", "").await;
    let reply = in_time("the request", requests.next()).await.unwrap().reply.unwrap();
    let lost = proxy.lose_reply("it is booked");
    client.publish(reply, "it is booked".into()).await.unwrap();
    lost.await;
    held(&rig, "heard").await;
}
