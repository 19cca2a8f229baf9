//! The keys of `[[tests]]`.

use serde_json::Value;

use crate::{
    file::{
        kind::{Key, Kind},
        node::{Node, Parsed},
        table::{choices, key, tables},
        types::{Either, KeyType, List, Map, OneOrMany, Required, Scalar, Text},
    },
    test_case::Expectation,
};

tables! {
    struct TestKeys {
        /// What the test shows.
        name: Required<Text>,
        /// Where the event arrives.
        source: Required<Text>,
        /// The body as text, or { file = "PATH" }. Default: empty.
        body: Either<Scalar, BodyFileKeys>,
        /// The sender's headers.
        headers: Map<Scalar>,
        /// The URL's query: text such as a=1&b=2, or a table.
        query: Either<Text, Map<OneOrMany<Scalar>>>,
        /// The sender's key.
        key: Scalar,
        /// The sender's id.
        id: Scalar,
        /// The NATS subject that the event comes by.
        subject: Text,
        /// What each route makes of it, with a list for a `split`. Or that it reaches no route.
        expect: Required<Either<NoRouteChoice, Map<OneOrMany<Either<ResultChoice, ExpectKeys>>>>>,
    }

    struct BodyFileKeys {
        /// The file that holds the body.
        file: Required<Text>,
    }
}

choices! {
    enum NoRouteChoice { Unrouted = "unrouted", Handshake = "handshake" }
    enum ResultChoice { Matched = "matched", Filtered = "filtered", Invalid = "invalid" }
}

/// The fields of `keylane try` that a test can expect. They are only compared, so they stay JSON.
pub(in crate::file) struct ExpectKeys;

const FIELDS: &[Key] = &[
    key::<ResultChoice>("result", "Default: matched."),
    key::<Text>("detail", "A part of the reason why it is filtered or invalid."),
    key::<Scalar>("key", "The event's key on this route."),
    key::<Scalar>("id", "The event's id on this route."),
    key::<Scalar>("tenant", "Its tenant."),
    key::<Scalar>("weight", "Its tenant's weight."),
    key::<Scalar>("priority", "Its priority."),
    key::<Map<Scalar>>("limits", "The value of `per` under each of these limits."),
    key::<Scalar>("version", "Its version."),
    key::<Scalar>("writer", "Its writer under `contention`."),
    key::<Text>("delay", "Its delay, as `keylane try` shows it."),
    key::<Text>("pool", "The pool that runs it."),
    key::<ApprovalChoice>("approval", "Whether it awaits approval, on a route with `approve`."),
    key::<Text>("part", "Which part of a join it is."),
    key::<Scalar>("on", "What it is joined on."),
    key::<List<Scalar>>("exec", "The program and all its arguments."),
    key::<Map<Scalar>>("env", "Some of the command's variables."),
    key::<Text>("http", "The method and the URL, such as POST https://example.com/a."),
    key::<Text>("publish", "The subject."),
    key::<Map<Scalar>>("headers", "Some of the headers of `http` or `publish`."),
    key::<Scalar>("body", "The rendered `body` of `http` or `publish`."),
    key::<Scalar>("scale", r#"The group's new count, or a change such as "+2"."#),
    key::<Scalar>("deploy", "The group's new version."),
];

choices! {
    enum ApprovalChoice { Needed = "needed", NotNeeded = "not needed" }
}

impl KeyType for ExpectKeys {
    type Value = Expectation;
    const KIND: Kind = Kind::Table(&[FIELDS]);

    fn value(node: &Node) -> Option<Expectation> {
        matches!(node.value, Parsed::Table(_)).then(|| object(node))
    }
}

fn object(table: &Node) -> Expectation {
    let json = |node: &Node| match &node.value {
        Parsed::Table(_) => Value::Object(object(node)),
        Parsed::List(_) => node.texts().into(),
        _ => node.texts().concat().into(),
    };
    table.entries().iter().map(|node| (node.name.clone(), json(node))).collect()
}
