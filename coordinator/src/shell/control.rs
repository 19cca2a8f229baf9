//! CONTROL: reading it for the leader, and writing revocations to it.

use std::{sync::Arc, time::Duration};

use keylane_model::{codec, codec::CodecError, subjects::Asset, wire::Control};
use keylane_service::broker::{BrokerError, Expect, Lookup};
use tokio::sync::mpsc;

use super::{
    Shell,
    stream::{Read, StreamReader},
};
use crate::{core::Position, journal::Revocation};

pub enum Heard {
    Message(Option<Control>, Position),
    Outage,
    Unreadable(String),
    WritesLost(String),
}

/// Returns only for a message that this version must not pass over.
pub async fn read(
    shell: Arc<Shell>,
    from: Position,
    heard: mpsc::Sender<Vec<Heard>>,
) -> anyhow::Result<()> {
    let link = shell.broker.fork("control").await?;
    let bridges = shell.broker.subjects().bridge("");
    let mut reader = StreamReader::new(shell, link, Asset::Control, from);
    loop {
        let mut batch = Vec::new();
        match reader.next().await {
            Read::Outage => batch.push(Heard::Outage),
            Read::Rewound(position, detail) => {
                batch.extend([Heard::WritesLost(detail), Heard::Message(None, position)]);
            }
            Read::Messages(messages) => {
                for message in messages {
                    let (position, gap) = reader.pass(&message);
                    batch.extend(gap.map(Heard::WritesLost));
                    let ours = !message.subject.starts_with(&bridges);
                    let control = match ours.then(|| codec::decode(&message.payload)).transpose() {
                        Ok(control) => control,
                        Err(error) => {
                            let detail =
                                format!("cannot read message {} of CONTROL: {error}", message.seq);
                            anyhow::ensure!(!matches!(error, CodecError::Newer(_)), detail);
                            batch.push(Heard::Unreadable(detail));
                            None
                        }
                    };
                    batch.push(Heard::Message(control, position));
                }
            }
        }
        if !batch.is_empty() && heard.send(batch).await.is_err() {
            return Ok(());
        }
    }
}

/// One try. The leader asks again until it reads the revocation back.
pub async fn revoke(shell: &Shell, revocation: Revocation) -> Result<(), BrokerError> {
    let broker = shell.broker.with_timeout(Duration::from_secs(1));
    let subject = broker.subjects().lease(&revocation.lease.pool, revocation.lease.slot);
    let last = broker.message(&shell.stream(Asset::Control), Lookup::LastOn(&subject)).await?;
    let last = last.map(|message| match codec::decode(&message.payload) {
        Ok(Control::Lease(lease)) => (message.seq, lease.tenure),
        Ok(_) | Err(_) => (message.seq, revocation.lease.tenure),
    });
    let (subject, expect) = match revocation.expect(last) {
        None => return Ok(()),
        Some(Expect::Anything) => (broker.subjects().commands(), Expect::Anything),
        Some(expect) => (subject, expect),
    };
    broker.store(&subject, codec::encode(&Control::Lease(revocation.lease)), expect).await.map(drop)
}
