//! Declaring an endpoint. Its input is one struct: the fields that its path names come from there, and
//! the others from a report's query or a control's body.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use keylane_model::{
    view::{PAGE_ROWS, Reply},
    wire::{
        Command,
        replay::{LetterView, ReplayCounts},
    },
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{call::Call, failure::Failure, inputs::Reason};

pub const PREFIX: &str = "/api/v1/";

type Answer = BoxFuture<'static, Result<Response, Failure>>;
type Handler = Box<dyn Fn(Call, Value) -> Result<Answer, serde_json::Error> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Report,
    Control,
}

pub struct Endpoint {
    pub kind: Kind,
    /// After [`PREFIX`], such as `keys/{key}/pause`.
    pub path: &'static str,
    pub summary: &'static str,
    /// This and `output` are JSON Schemas. This one refers to no other.
    pub input: Value,
    pub output: Value,
    pub handler: Handler,
}

impl Endpoint {
    pub fn has_in_path(&self, field: &str) -> bool {
        self.path.contains(&format!("{{{field}}}"))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.input["properties"].as_object().into_iter().flatten()
    }
}

/// What a control really did.
#[derive(Serialize, JsonSchema)]
struct Effect {
    /// False if it was refused or found nothing to act on.
    ok: bool,
    changed: u64,
    /// A sentence for people.
    message: String,
    /// Of a replay: what became of its events.
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<ReplayCounts>,
    /// Of a replay: the first 1000 events that it left alone, or in a dry run of all its events.
    #[serde(skip_serializing_if = "Option::is_none")]
    letters: Option<Vec<LetterView>>,
}

fn effect(Reply { ok, changed, message, replay, mut letters, .. }: Reply) -> Response {
    letters.truncate(PAGE_ROWS);
    let effect = Effect { ok, changed, message, replay, letters: replay.map(|_| letters) };
    (if ok { StatusCode::OK } else { StatusCode::CONFLICT }, Json(effect)).into_response()
}

pub struct Api {
    pub endpoints: Vec<Endpoint>,
    /// It gathers the schemas that outputs refer to.
    pub outputs: SchemaGenerator,
    inputs: SchemaGenerator,
}

impl Api {
    pub fn new() -> Self {
        let (mut inputs, mut outputs) =
            (SchemaSettings::draft2020_12(), SchemaSettings::draft2020_12());
        inputs.inline_subschemas = true;
        outputs.definitions_path = "/components/schemas".into();
        Self {
            endpoints: Vec::new(),
            outputs: outputs.for_serialize().into_generator(),
            inputs: inputs.into_generator(),
        }
    }

    /// A GET, for every user.
    pub fn report<I, O, F>(
        &mut self,
        path: &'static str,
        summary: &'static str,
        answer: fn(Call, I) -> F,
    ) where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O, Failure>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |call, input| {
            let answer = answer(call, serde_json::from_value(input)?);
            Ok(Box::pin(async { Ok(Json(answer.await?).into_response()) }))
        });
        let input = self.inputs.subschema_for::<I>().to_value();
        let output = self.outputs.subschema_for::<O>().to_value();
        self.endpoints.push(Endpoint { kind: Kind::Report, path, summary, input, output, handler });
    }

    /// A POST that has a command carried out to its end. It also takes a `reason`.
    pub fn control<I: DeserializeOwned + JsonSchema + 'static>(
        &mut self,
        path: &'static str,
        summary: &'static str,
        command: fn(I) -> Result<Command, Failure>,
    ) {
        self.control_by(path, summary, move |call, input| order(call, command(input)));
    }

    /// A control that is more than a command.
    pub fn control_by<I, F>(
        &mut self,
        path: &'static str,
        summary: &'static str,
        act: impl Fn(Call, I) -> F + Send + Sync + 'static,
    ) where
        I: DeserializeOwned + JsonSchema,
        F: Future<Output = Result<Reply, Failure>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |call, input| {
            Ok(to_its_end(Box::pin(act(call, serde_json::from_value(input)?))))
        });
        let mut input = self.inputs.subschema_for::<I>().to_value();
        input["properties"]["reason"] = self.inputs.subschema_for::<Option<Reason>>().to_value();
        let output = self.outputs.subschema_for::<Effect>().to_value();
        self.endpoints.push(Endpoint {
            kind: Kind::Control,
            path,
            summary,
            input,
            output,
            handler,
        });
    }
}

async fn order(call: Call, command: Result<Command, Failure>) -> Result<Reply, Failure> {
    call.order(command?).await
}

/// A caller that hangs up must not leave a control half done.
fn to_its_end(control: BoxFuture<'static, Result<Reply, Failure>>) -> Answer {
    Box::pin(async { tokio::spawn(control).await.map_err(Failure::unavailable)?.map(effect) })
}
