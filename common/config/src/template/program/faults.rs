//! Finds what would fail whatever the event holds, such as a method that no value has.
//!
//! It follows the stack through each stretch of code that has no jump. Each call and each sum is
//! then tried on samples of all that its operands may be, so no list of signatures has to be kept.

use keylane_model::{header, text::head};
use minijinja::{
    Error, ErrorKind, State, Value,
    machinery::{Instruction, Instructions},
    value::Kwargs,
};

use crate::{
    budget,
    template::{engine, hints::nearest, limits::STEPS, methods, runtime::refuse},
};

const TEXT_NAMES: [&str; 8] =
    ["key", "id", "source", "subject", "tenant", "group", "version", "host"];
/// The most combinations of samples that one call is tried on.
const TRIES: usize = 256;
const SEE_MANUAL: &str = "see docs/templates.md";

#[derive(Debug)]
pub(crate) struct Fault {
    pub problem: String,
    pub hint: String,
    /// False if the template may still work, because a condition can pass the fault by.
    pub is_certain: bool,
}

impl Fault {
    fn new(problem: String, hint: impl Into<String>) -> Self {
        Self { problem, hint: hint.into(), is_certain: true }
    }
}

/// What is known of a value on the stack.
#[derive(Clone, Default)]
enum Operand {
    Constant(Value),
    /// Keyword arguments, with a sample for each value that is not a constant.
    Keywords(Value),
    /// Keyword arguments whose names are not known.
    Opaque,
    Text,
    /// A parameter of the query: text, or a list of it.
    Parameter,
    Headers,
    Query,
    #[default]
    Any,
}

impl Operand {
    fn samples(&self) -> Vec<Value> {
        let text = || [Value::from("1"), Value::from("")];
        let list = |item: Value| Value::from(vec![item]);
        let object = || Value::from_pairs::<_, Value, Value>([]);
        match self {
            Self::Constant(value) | Self::Keywords(value) => vec![value.clone()],
            Self::Text => text().into(),
            Self::Parameter => text().into_iter().chain([list("1".into())]).collect(),
            Self::Headers | Self::Query => vec![object()],
            Self::Any | Self::Opaque => {
                let empty = Value::from(Vec::<Value>::new());
                text().into_iter().chain([1.into(), 0.into(), empty, object()]).collect()
            }
        }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Constant(value) = self { value.as_str() } else { None }
    }
}

/// The first fault that is certain, or else the first of any.
pub(super) fn find(code: &Instructions, absent: Option<&str>) -> Option<Fault> {
    use Instruction::*;
    let all = Vec::from_iter((0..).map_while(|at| code.get(at)));
    let target = |own: &&Instruction| match **own {
        Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) | Iterate(to) => {
            Some(to as usize)
        }
        _ => None,
    };
    let targets = std::collections::BTreeSet::from_iter(all.iter().filter_map(target));
    let mut walk = Walk { code: &all, absent, stack: Vec::new() };
    let (mut doubt, mut skippable_until) = (None, 0);
    for (at, instruction) in all.iter().enumerate() {
        if targets.contains(&at) {
            walk.stack.clear();
        }
        match walk.step(at) {
            Err(fault) if fault.is_certain && at >= skippable_until => return Some(fault),
            Err(fault) => doubt = doubt.or(Some(Fault { is_certain: false, ..fault })),
            Ok(()) => {}
        }
        skippable_until = skippable_until.max(target(instruction).unwrap_or(0));
    }
    doubt
}

struct Walk<'a, 's> {
    code: &'a [&'a Instruction<'s>],
    absent: Option<&'a str>,
    /// The top of the stack. Anything may lie below it.
    stack: Vec<Operand>,
}

impl Walk<'_, '_> {
    fn pop(&mut self, count: usize) -> Vec<Operand> {
        let known = self.stack.split_off(self.stack.len().saturating_sub(count));
        vec![Operand::Any; count - known.len()].into_iter().chain(known).collect()
    }

    fn step(&mut self, at: usize) -> Result<(), Fault> {
        use Instruction::*;
        let is_printed = matches!(self.code.get(at + 1), Some(Emit));
        let result = match *self.code[at] {
            LoadConst(ref value) if !value.is_undefined() => Ok(Operand::Constant(value.clone())),
            Lookup(name) => self.named(name, is_printed),
            GetAttr(name) => field(&self.pop(1)[0], Some(name), is_printed),
            GetItem => {
                let operands = self.pop(2);
                field(&operands[0], operands[1].text(), is_printed)
            }
            BuildKwargs(count) => Ok(keywords(&self.pop(2 * count))),
            MergeKwargs(count) => self.consume(count).map(|_| Operand::Opaque),
            BuildList(Some(count)) | BuildTuple(Some(count)) => self.consume(count),
            BuildMap(count) => self.consume(2 * count),
            Slice => self.consume(4),
            StringConcat => self.consume(2),
            Add => arithmetic("+", &self.pop(2)),
            Sub => arithmetic("-", &self.pop(2)),
            Neg => arithmetic("-", &[Operand::Constant(0.into()), self.pop(1).remove(0)]),
            Mul => arithmetic("*", &self.pop(2)),
            Div => arithmetic("/", &self.pop(2)),
            IntDiv => arithmetic("//", &self.pop(2)),
            Rem => arithmetic("%", &self.pop(2)),
            Pow => arithmetic("**", &self.pop(2)),
            ApplyFilter(name, Some(count), _) => filter(name, &self.pop(count.into())),
            PerformTest(name, Some(count), _) => test(name, &self.pop(count.into())),
            CallMethod(name, Some(count)) => method(name, &self.pop(count.into())),
            CallFunction(name @ ("range" | "dict" | "namespace"), Some(count)) => {
                function(name, &self.pop(count.into()))
            }
            CallObject(_) | FastSuper => {
                self.stack.clear();
                Err(Fault::new("it calls a value that is no function".into(), SEE_MANUAL))
            }
            _ => {
                self.stack.clear();
                return Ok(());
            }
        };
        self.stack.push(result.as_ref().cloned().unwrap_or_default());
        result.map(drop)
    }

    fn consume(&mut self, count: usize) -> Result<Operand, Fault> {
        self.pop(count);
        Ok(Operand::Any)
    }

    fn named(&self, name: &str, is_printed: bool) -> Result<Operand, Fault> {
        use Instruction::*;
        let has = |wanted: &dyn Fn(&Instruction) -> bool| self.code.iter().any(|own| wanted(own));
        match name {
            _ if has(&|own| matches!(own, StoreLocal(local) if *local == name)) => Ok(Operand::Any),
            _ if is_printed && self.absent == Some(name) => Err(Fault::new(
                format!("`{name}` is missing"),
                format!("give the route a `{name}`"),
            )),
            "loop" if !has(&|own| matches!(own, PushLoop(_))) => {
                Err(Fault::new("`loop` is missing".into(), "it is known only inside a `for`"))
            }
            "headers" => Ok(Operand::Headers),
            "query" => Ok(Operand::Query),
            _ if TEXT_NAMES.contains(&name) => Ok(Operand::Text),
            _ => Ok(Operand::Any),
        }
    }
}

/// A field that is always missing fails only where it is printed. Elsewhere it is just of no use.
fn field(whole: &Operand, name: Option<&str>, is_printed: bool) -> Result<Operand, Fault> {
    let missing =
        |problem, hint| Err(Fault { is_certain: is_printed, ..Fault::new(problem, hint) });
    let removed = "credentials are removed before an event is stored; have the source check them";
    match (whole, name) {
        (Operand::Headers, Some(name))
            if header::CREDENTIALS.iter().any(|own| own.eq_ignore_ascii_case(name)) =>
        {
            missing(format!("no event has the header {name}"), removed)
        }
        (Operand::Query, Some(name @ ("token" | "access_token"))) => {
            missing(format!("no event has the parameter {name}"), removed)
        }
        (Operand::Text, Some(name)) => missing(
            format!("text has no field `{name}`"),
            "a method needs its brackets: `.lower()`",
        ),
        (Operand::Headers, _) => Ok(Operand::Text),
        (Operand::Query, _) => Ok(Operand::Parameter),
        _ => Ok(Operand::Any),
    }
}

fn keywords(names_and_values: &[Operand]) -> Operand {
    let pair = |pair: &[Operand]| Some((pair[0].text()?.to_owned(), pair[1].samples().remove(0)));
    let pairs = names_and_values.chunks(2).map(pair).collect::<Option<Kwargs>>();
    pairs.map_or(Operand::Opaque, |pairs| Operand::Keywords(pairs.into()))
}

fn arithmetic(sign: &str, operands: &[Operand]) -> Result<Operand, Fault> {
    let is_tuple = |own: &Operand| matches!(own, Operand::Constant(value) if value.is_tuple());
    let source = format!("a {sign} b");
    let Ok(sum) = engine::with_fuel_for(STEPS).compile_expression_owned(source) else {
        return Ok(Operand::Any);
    };
    let works = |(a, b): (Value, Value)| sum.eval(Value::from_pairs([("a", a), ("b", b)])).is_ok();
    let pair_with = |a: Value| operands[1].samples().into_iter().map(move |b| (a.clone(), b));
    if operands.iter().any(is_tuple)
        || operands[0].samples().into_iter().flat_map(pair_with).any(works)
    {
        return Ok(Operand::Any);
    }
    let hint = match sign {
        "%" if operands[0].text().is_some() => "to fill in a format, write '%s' | format(value)",
        _ => "text needs `| int` or `| float` first, `~` joins text, and nothing divides by zero",
    };
    Err(Fault::new(format!("`{sign}` fails on these operands"), hint))
}

fn filter(name: &str, operands: &[Operand]) -> Result<Operand, Fault> {
    if !engine::knows("filter", name) {
        return Err(Fault::new(format!("the filter `{name}` is unknown"), SEE_MANUAL));
    }
    // These call the filter or test that they name on each item.
    let named = |at: usize| {
        let on_item = [&[Operand::Any], operands.get(at + 1..)?].concat();
        Some((operands[at].text()?, on_item))
    };
    let inner = match name {
        "map" => named(1).map(|(name, operands)| filter(name, &operands)),
        "select" | "reject" => named(1).map(|(name, operands)| test(name, &operands)),
        "selectattr" | "rejectattr" => named(2).map(|(name, operands)| test(name, &operands)),
        // No sample can stand for a format, or for an object that a format looks into.
        "format" if operands[0].text().is_none_or(|format| format.contains("%(")) => {
            return Ok(Operand::Any);
        }
        _ => None,
    };
    inner.transpose()?;
    try_call("filter", name, operands, |state, mut arguments| {
        arguments.push(name.into());
        state.apply_filter("_filter", &arguments).map(drop)
    })
}

fn test(name: &str, operands: &[Operand]) -> Result<Operand, Fault> {
    if !engine::knows("test", name) {
        return Err(Fault::new(format!("the test `{name}` is unknown"), SEE_MANUAL));
    }
    try_call("test", name, operands, |state, all| state.perform_test(name, &all).map(drop))
}

fn method(name: &str, operands: &[Operand]) -> Result<Operand, Fault> {
    let looks_inside = |format: &str| {
        let mut names = format.split('{').skip(1).filter_map(|it| it.split([':', '}']).next());
        names.any(|name| name.contains(['[', '.']))
    };
    // The first two are the methods of `loop`.
    if ["cycle", "changed"].contains(&name)
        || (name == "format" && operands[0].text().is_none_or(looks_inside))
    {
        return Ok(Operand::Any);
    }
    try_call("method", name, operands, |state, all| {
        all[0].call_method(state, name, &all[1..]).map(drop)
    })
}

fn function(name: &str, operands: &[Operand]) -> Result<Operand, Fault> {
    try_call("function", name, operands, |state, all| {
        state.lookup(name).unwrap_or_default().call(state, &all).map(drop)
    })
}

/// Fails if no samples of its operands make the call work. Where an argument is not a constant, its
/// samples may be what is wrong, so only errors that no value can cure count.
fn try_call(
    kind: &str,
    name: &str,
    operands: &[Operand],
    call: impl Fn(&mut State, Vec<Value>) -> Result<(), Error>,
) -> Result<Operand, Fault> {
    if operands.iter().any(|own| matches!(own, Operand::Opaque)) {
        return Ok(Operand::Any);
    }
    let samples = Vec::from_iter(operands.iter().map(Operand::samples));
    let choices = samples.iter().map(Vec::len).fold(1, usize::saturating_mul);
    let mut errors = Vec::new();
    for mut choice in 0..choices.min(TRIES) {
        let mut pick = |own: &Vec<Value>| {
            let sample = own[choice % own.len()].clone();
            choice /= own.len();
            sample
        };
        let arguments = samples.iter().map(&mut pick).collect();
        let mut state = engine::with_fuel_for(STEPS).empty_state();
        match budget::contain(|| Ok(call(&mut state, arguments))) {
            Ok(Ok(())) => return Ok(Operand::Any),
            Ok(Err(error)) => errors.push(error),
            Err(why) => errors.push(refuse(why)),
        }
    }
    errors.retain(|error| error.kind() != ErrorKind::UnknownMethod);
    let miscounted = errors.iter().find(|error| {
        matches!(error.kind(), ErrorKind::TooManyArguments | ErrorKind::MissingArgument)
    });
    // A format asks only for its arguments' types, and each of those has a sample.
    let is_covered = |own: &Operand| match own {
        Operand::Constant(_) => true,
        Operand::Keywords(_) => false,
        _ => name == "format" && choices <= TRIES,
    };
    match miscounted.or(errors.first().filter(|_| operands.iter().skip(1).all(is_covered))) {
        Some(error) => {
            let why = error.detail().map_or_else(|| error.kind().to_string(), String::from);
            let problem = format!("the {kind} `{name}` cannot be called so ({})", head(&why, 200));
            Err(Fault::new(problem, SEE_MANUAL))
        }
        None if errors.is_empty() => {
            let hint = nearest(name, methods::COMMON.into_iter().filter(|own| *own != name));
            let hint = hint.unwrap_or_else(|| format!("{SEE_MANUAL} for the list"));
            Err(Fault::new(format!("the method `{name}` is unknown for this value"), hint))
        }
        None => Ok(Operand::Any),
    }
}
