//! A body with the size and shape of GitHub's `push` webhook, and the rules that users put on one.

use bytes::Bytes;
use serde_json::{Value, json};

pub const RULES: &str = r#"
when = "body.ref == 'refs/heads/main' and not body.deleted"
key = "{{ body.repository.full_name }}"
"#;

const BODY_BYTES: usize = 10_000;
/// Stands for the key's number.
const MARK: &str = "@KEY@";
const LINKS: &str = "forks keys collaborators teams hooks issue_events events assignees branches \
    tags blobs git_tags git_refs trees statuses languages stargazers contributors subscribers \
    subscription commits git_commits comments issue_comment contents compare merges archive \
    downloads issues pulls milestones notifications labels releases deployments";

/// The text on both sides of the number in the repository's name.
pub struct Push(String, String);

impl Push {
    pub fn new() -> Self {
        let mut push = json!({
            "ref": "refs/heads/main",
            "before": sha(0),
            "after": sha(1),
            "created": false,
            "deleted": false,
            "forced": false,
            "repository": repository(),
            "pusher": person(),
            "sender": account(),
            "head_commit": commit(1),
        });
        let mut commits = Vec::new();
        while push.to_string().len() < BODY_BYTES {
            commits.push(commit(commits.len() as u64 + 1));
            push["commits"] = commits.clone().into();
        }
        let text = push.to_string();
        let (before, after) = text.split_once(MARK).expect("the repository's name has the mark");
        Self(before.into(), after.into())
    }

    pub fn body(&self, key: u64) -> Bytes {
        format!("{}{key}{}", self.0, self.1).into()
    }
}

fn sha(number: u64) -> String {
    format!("{:040x}", u128::from(number + 1).wrapping_mul(u128::MAX / 1009))
}

fn person() -> Value {
    json!({ "name": "Sam Example", "email": "sam@example.com", "username": "sam" })
}

fn with_links(mut object: Value, base: &str, names: &str) -> Value {
    for name in names.split(' ') {
        object[format!("{name}_url")] = format!("https://api.example.com/{base}/{name}").into();
    }
    object
}

fn account() -> Value {
    let account = json!({ "login": "shop", "id": 4_211_007, "type": "User", "site_admin": false });
    let links = "avatar html followers following gists starred subscriptions organizations repos";
    with_links(account, "users/shop", links)
}

fn repository() -> Value {
    let repository = json!({
        "id": 88_120_553,
        "full_name": format!("shop/service-{MARK}"),
        "private": true,
        "owner": account(),
        "description": "Takes orders, and tells the warehouse",
        "default_branch": "main",
        "topics": ["orders", "backend"],
        "license": null,
        "size": 18_204,
    });
    with_links(repository, "repos/shop/service", LINKS)
}

fn commit(number: u64) -> Value {
    json!({
        "id": sha(number),
        "tree_id": sha(number + 100),
        "distinct": true,
        "message": "Round each line of an order before the sum\n\nThe \"total\" was off by a cent.",
        "timestamp": "2024-05-14T09:21:07+02:00",
        "url": format!("https://example.com/shop/service/commit/{}", sha(number)),
        "author": person(),
        "committer": person(),
        "added": [],
        "removed": [],
        "modified": ["src/orders/total.rs", "tests/orders.rs"],
    })
}
