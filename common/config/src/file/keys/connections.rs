//! The keys of `[nats]`, `[ingest]`, `[console]` and `[telemetry]`.

use crate::file::{
    table::{choices, tables},
    types::{Bool, Count, Either, Map, OneOrMany, Required, Secret, Size, Text},
};

tables! {
    struct NatsKeys {
        /// One or more URLs. Default: nats://127.0.0.1:4222.
        url: OneOrMany<Secret>,
        /// The path of a credentials file.
        creds: Text,
        /// An nkey seed.
        nkey: Secret,
        /// A user name.
        user: Secret,
        /// The user's password.
        password: Secret,
        /// The broker's token.
        token: Secret,
        /// Require TLS.
        tls: Either<Bool, NatsTlsKeys>,
        /// The JetStream domain.
        domain: Text,
        /// Copies of each stream.
        replicas: Count<1, 5>,
        /// The cap on events that the broker holds.
        inbox_size: Size<{ 1 << 20 }, { 1 << 50 }>,
    }

    struct NatsTlsKeys {
        /// The PEM file of the authority that signed the broker's certificate.
        ca: Text,
        /// The PEM file of the client's certificate.
        cert: Text,
        /// The PEM file of the client's key.
        key: Text,
        /// Begin with TLS, for a broker that has `handshake_first`.
        handshake_first: Bool,
    }

    struct IngestKeys {
        /// What senders give as Bearer token or Basic password. Of a list, any is accepted.
        token: OneOrMany<Secret>,
        /// Accept anyone beyond loopback, with no credentials.
        open: Bool,
        /// The largest body. Default: 32MiB.
        max_body: Size<1, { 1 << 30 }>,
        /// The cap on events kept on disk while the broker is away. Default: 10GiB.
        spool_size: Size<{ 1 << 10 }, { 1 << 50 }>,
        /// Serve HTTPS.
        tls: IngestTlsKeys,
    }

    struct IngestTlsKeys {
        /// The PEM file of the certificate chain.
        cert: Required<Text>,
        /// The PEM file of its key.
        key: Required<Text>,
    }

    struct TelemetryKeys {
        /// The URL of a collector that takes OTLP over HTTP, such as http://127.0.0.1:4318.
        otlp: Text,
    }

    struct ConsoleKeys {
        /// The token of an operator named console. Of a list, any is accepted.
        token: OneOrMany<Secret>,
        /// Who may use the console and the API. Beyond loopback, they need a user or `token`.
        users: Map<UserKeys>,
    }

    struct UserKeys {
        /// What the user gives as Bearer token. Of a list, any is accepted.
        token: Required<OneOrMany<Secret>>,
        /// read: only reports. operate: controls too. Default: read.
        role: RoleChoice,
    }
}

choices! {
    enum RoleChoice { Read = "read", Operate = "operate" }
}
