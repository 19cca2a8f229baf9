//! The keys of `[sources.*]`.

use crate::file::{
    table::{choices, tables},
    types::{Count, OneOrMany, Required, Scalar, Secret, Text},
};

tables! {
    struct SourceKeys {
        /// Check each request's signature.
        verify: VerifyKeys,
        /// A token for this source alone, also as ?token= or ?access_token=.
        token: OneOrMany<Secret>,
        /// A header in which `token` may also come.
        token_header: Text,
        /// The HTTP methods that bring events. Default: POST and PUT.
        methods: OneOrMany<Text>,
        /// What a sender is told once its event is stored, in place of the 202.
        answer: AnswerKeys,
        /// A request that only checks the URL. It gets 200, and runs nothing.
        handshake: HandshakeKeys,
        /// Bridge these core NATS subjects; with `stream`, filter it.
        subject: Text,
        /// Bridge this existing stream.
        stream: Text,
        /// Bridge this KV bucket.
        kv: Text,
        /// Send an event on this schedule.
        cron: Text,
        /// The schedule's time zone. Default: UTC.
        timezone: Text,
        /// Where a stream or bucket is first read from. Default: new.
        start: StartChoice,
    }

    struct VerifyKeys {
        /// How the sender signs.
        scheme: Required<SchemeChoice>,
        /// The signing secret. Of a list, any is accepted.
        secret: Required<OneOrMany<Secret>>,
        /// For hmac: the header with the HMAC of the body, in hex or base64.
        header: Text,
        /// For hmac: the hash function. Default: sha256.
        hash: HashChoice,
    }

    struct AnswerKeys {
        /// The HTTP status. Default: 200.
        status: Count<200, 299>,
        /// A template. Default: empty.
        body: Scalar,
        /// Default: plain text.
        content_type: Text,
    }

    struct HandshakeKeys {
        /// An expression that holds for a handshake, and for no event.
        when: Required<Text>,
        /// A template. Default: empty.
        body: Scalar,
        /// Default: plain text.
        content_type: Text,
    }
}

choices! {
    enum StartChoice { New = "new", All = "all" }
    enum HashChoice { Sha1 = "sha1", Sha256 = "sha256", Sha512 = "sha512" }
    enum SchemeChoice {
        Github = "github",
        Gitlab = "gitlab",
        Stripe = "stripe",
        Slack = "slack",
        Standard = "standard",
        Hmac = "hmac",
    }
}
