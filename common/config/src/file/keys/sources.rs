//! The keys of `[sources.*]`.

use crate::file::{
    table::{choices, tables},
    types::{OneOrMany, Required, Secret, Text},
};

tables! {
    struct SourceKeys {
        /// Check each request's signature.
        verify: VerifyKeys,
        /// A token for this source alone, also as ?token= or ?access_token=.
        token: OneOrMany<Secret>,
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
        /// For hmac: the header with the hex HMAC-SHA256 of the body.
        header: Text,
    }
}

choices! {
    enum StartChoice { New = "new", All = "all" }
    enum SchemeChoice {
        Github = "github",
        Gitlab = "gitlab",
        Stripe = "stripe",
        Slack = "slack",
        Standard = "standard",
        Hmac = "hmac",
    }
}
