//! An event that kills its executor, among others that do not.

use keylane_tests::{OutcomeKind, Reason, eventually};

use super::{Rig, SHORT_LEASE};

const NEIGHBOURS: usize = 8;

/// Each run is noted under its executor's name. The killer never ends by itself. The others hold on
/// while there is a file `crowd`, and otherwise take long enough to be running if they start with it.
const ROUTE: &str = r#"
    [routes.job]
    shell = '''
    echo "$KEYLANE_ID" >>"runs-$EXECUTOR"
    [ "$KEYLANE_ID" != killer ] || exec sh hold.sh killer
    while [ -e crowd ]; do sleep 0.05; done
    sleep 0.3
    '''
"#;

#[tokio::test]
async fn an_event_that_kills_its_executors_takes_no_other_with_it() {
    let rig = Rig::new(&format!("{SHORT_LEASE}{ROUTE}")).await;
    rig.write("crowd", "");
    let neighbours = Vec::from_iter((0..NEIGHBOURS).map(|n| format!("neighbour-{n}")));
    let (before, after) = neighbours.split_at(NEIGHBOURS / 2);
    for id in
        before.iter().map(String::as_str).chain(["killer"]).chain(after.iter().map(|id| &**id))
    {
        rig.publish("job", id, id, "").await;
    }

    for (name, crowded) in [("first", true), ("second", true), ("third", false)] {
        if !crowded {
            std::fs::remove_file(rig.path("crowd")).unwrap();
        }
        rig.set_env("EXECUTOR", name);
        let executor = rig.executor(name).await;
        eventually("the killer to run", || async {
            let runs = rig.read(&format!("runs-{name}"));
            runs.contains("killer") && (!crowded || runs.lines().count() > NEIGHBOURS)
        })
        .await;
        executor.kill().await;
    }
    rig.set_env("EXECUTOR", "last");
    rig.executor("last").await;

    assert_eq!(rig.outcome("killer").await.reason, Some(Reason::Lost));
    for id in &neighbours {
        assert_eq!(rig.outcome(id).await.outcome, OutcomeKind::Done, "{id}");
    }
}
