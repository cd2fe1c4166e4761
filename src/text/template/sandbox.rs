//! Runs an untrusted chat template within limits of time and memory.
//!
//! MiniJinja charges fuel for instructions and for new bytes. But lists share their elements, so
//! sixty cheap instructions can build a list of 2^60 elements, or one that contains itself.
//! Printing, comparing or dropping such a value never ends, or overflows the stack. We therefore
//! add instructions to the compiled template, which charge for the full size of each value that it
//! builds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Token};
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use crate::task::ThreadRefused;
use crate::text::watchdog::Watchdog;

/// The compiler recurses along chains such as `a + b + c`, so their length must have a limit.
const MAX_TOKENS: usize = 20_000;
/// The compiler also repeats its constant folding at each link of a chain, which takes quadratic
/// time.
const MAX_TOKENS_IN_TAG: usize = 2_000;
/// The stack needed for the deepest blocks and macros, and for each link of a chain. Debug builds
/// need far more.
const STACK_BYTES: usize = if cfg!(debug_assertions) { 8 << 20 } else { 4 << 20 };
const STACK_BYTES_PER_LINK: usize = if cfg!(debug_assertions) { 24 << 10 } else { 8 << 10 };
const MAX_VALUE_DEPTH: u64 = 32;
const BYTES_PER_FUEL: usize = 16;
/// A deadline ends loops over the few instructions that take more time than their fuel covers, such
/// as comparing long lists.
const MICROSECONDS_PER_FUEL: u64 = 3;
const COMPILING_TIME: Duration = Duration::from_secs(10);

// These are the names of our own Jinja tests. They are not identifiers, so no template can call
// them.
const WEIGH: &str = "<weigh>";
const FIXED: &str = "<fixed>";
const IN_TIME: &str = "<timely>";

pub(super) struct Sandbox {
    environment: Environment<'static>,
    source: Arc<str>,
    watchdog: Watchdog,
}

impl Sandbox {
    pub fn new(mut environment: Environment<'static>, source: &str) -> Result<Self, ThreadRefused> {
        environment.remove_global("debug");
        environment.set_unknown_method_callback(python_method);
        environment.add_test(FIXED, |value: &Value| refuse_changeable(value).map(|()| true));
        // Only objects are weighed, because MiniJinja has already charged for a new string.
        environment.add_test(WEIGH, |state: &State, value: &Value| {
            value.as_object().map_or(Ok(()), |_| weigh(state, value, 0)).map(|()| true)
        });
        // A template that is too long is refused before anything recurses.
        let links = longest_chain(&environment, source).unwrap_or(0);
        let watchdog = Watchdog::new(STACK_BYTES + links * STACK_BYTES_PER_LINK)?;
        Ok(Self { environment, source: source.into(), watchdog })
    }

    pub fn check_syntax(&self) -> Result<(), Error> {
        self.watched(COMPILING_TIME, |environment, source| compile(&environment, source).map(drop))
    }

    /// The time, the memory and the length of the text are all bounded in proportion to `fuel`.
    pub fn render(&self, variables: Value, fuel: u64) -> Result<String, Error> {
        let time = Duration::from_micros(fuel * MICROSECONDS_PER_FUEL);
        // The watchdog catches a single slow instruction, during which the deadline is not checked.
        self.watched(2 * time, move |mut environment, source| {
            let deadline = Instant::now() + time;
            environment.add_test(IN_TIME, move |_: &Value| affordable(Instant::now() < deadline).map(|()| true));
            environment.set_fuel(Some(fuel));
            let program = compile(&environment, source)?;
            let blocks = Default::default();
            let mut text = String::new();
            let out = &mut machinery::make_string_output(&mut text);
            machinery::eval(&environment, &program, variables, &blocks, out, AutoEscape::None)?;
            affordable(text.len() as u64 <= 2 * fuel).map(|()| text)
        })
    }

    fn watched<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(Environment<'static>, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let environment = self.environment.clone();
        let source = self.source.clone();
        self.watchdog.run(limit, move || work(environment, &source)).ok_or(ErrorKind::OutOfFuel)?
    }
}

/// MiniJinja charges for `str.format` only after it has run. So each field is charged here in
/// advance, for its widths and for every argument that it might print.
fn python_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let format = value.as_str().filter(|_| method == "format").unwrap_or_default();
    for (field, _) in format.split('{').skip(1).filter_map(|part| part.rsplit_once('}')) {
        let mut widths = field.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<usize>().ok());
        widths.try_for_each(|width| state.consume_fuel((width / BYTES_PER_FUEL) as u64))?;
        arguments.iter().try_for_each(|argument| weigh(state, argument, 0))?;
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
}

/// Charges fuel for each element of a value, every time that it occurs. Deeper elements cost more,
/// as they would if the value were printed with indentation.
pub(super) fn weigh(state: &State, value: &Value, depth: u64) -> Result<(), Error> {
    affordable(depth < MAX_VALUE_DEPTH)?;
    state.consume_fuel(1 + depth + (value.as_bytes().map_or(0, <[u8]>::len) / BYTES_PER_FUEL) as u64)?;
    let mut part = |part: Value| refuse_changeable(&part).and_then(|()| weigh(state, &part, depth + 1));
    let Some(object) = value.as_object() else { return Ok(()) };
    if value.kind() == ValueKind::Map {
        object.try_iter_pairs().into_iter().flatten().flat_map(<[Value; 2]>::from).try_for_each(&mut part)
    } else {
        object.try_iter().into_iter().flatten().try_for_each(&mut part)
    }
}

/// Refuses mutable objects. Inside another value, they could grow after it was weighed, or come to
/// contain it.
fn refuse_changeable(value: &Value) -> Result<(), Error> {
    match value.as_object().and_then(|object| object.type_name().rsplit("::").next()) {
        Some("Namespace" | "Loop") => Err(refusal("a namespace or a loop cannot be kept in another value")),
        _ => Ok(()),
    }
}

pub(super) fn affordable(is_so: bool) -> Result<(), Error> {
    if is_so { Ok(()) } else { Err(ErrorKind::OutOfFuel.into()) }
}

pub(super) fn refusal(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// A bound on how deep the compiler recurses: once for each `elif`, and then for each token of one tag.
fn longest_chain(environment: &Environment, source: &str) -> Result<usize, Error> {
    let mut in_tag = 0;
    let mut longest_tag = 0;
    let mut elifs = 0;
    let tokens = machinery::tokenize(source, false, environment.syntax().clone()).map_while(Result::ok);
    for (count, (token, _)) in tokens.enumerate() {
        in_tag = if matches!(token, Token::BlockEnd | Token::VariableEnd) { 0 } else { in_tag + 1 };
        if count >= MAX_TOKENS || in_tag > MAX_TOKENS_IN_TAG {
            return Err(refusal(format!("it has over {MAX_TOKENS} Jinja tokens, or {MAX_TOKENS_IN_TAG} in one tag")));
        }
        longest_tag = longest_tag.max(in_tag);
        elifs += usize::from(matches!(token, Token::Ident("elif")));
    }
    Ok(elifs + longest_tag)
}

fn compile<'a>(environment: &Environment, source: &'a str) -> Result<Instructions<'a>, Error> {
    let name = "template";
    let syntax = environment.syntax();
    longest_chain(environment, source)?;
    let mut generator = CodeGenerator::new(name, source);
    generator.compile_stmt(&machinery::parse(source, name, syntax.clone())?);
    let (plain, _) = generator.finish();

    let groups: Vec<_> = (0..).map_while(|index| plain.get(index)).map(guarded).collect();
    let mut starts = vec![0];
    for group in &groups {
        starts.push(starts[starts.len() - 1] + group.len() as u32);
    }
    let mut program = Instructions::new(name, source);
    for (index, group) in (0..).zip(groups) {
        for mut step in group {
            use Instruction::*;
            if let Iterate(to)
            | Jump(to)
            | JumpIfFalse(to)
            | JumpIfFalseOrPop(to)
            | JumpIfTrueOrPop(to)
            | BuildMacro(_, to, _) = &mut step
            {
                *to = starts[*to as usize];
            }
            program.add_with_line(step, plain.get_line(index).unwrap_or(1) as u16);
        }
    }
    Ok(program)
}

/// Returns an instruction together with the checks that guard it.
fn guarded<'a>(step: &Instruction<'a>) -> Vec<Instruction<'a>> {
    use Instruction::*;
    let test_top = |name| [DupTop, PerformTest(name, Some(1), !0), DiscardTop];
    let own = [step.clone()];
    match step {
        BuildList(_) | BuildTuple(_) | BuildMap(_) | Add | Mul | ApplyFilter(..) | CallFunction(..)
        | CallMethod(..) | CallObject(_) => [&own[..], &test_top(WEIGH)].concat(),
        SetAttr(_) => [&[Swap][..], &test_top(FIXED), &[Swap], &own].concat(),
        // Only loops and macros can repeat, so the deadline is checked in those.
        Iterate(_) | Return => {
            [&[LoadConst(().into()), PerformTest(IN_TIME, Some(1), !0), DiscardTop][..], &own].concat()
        }
        _ => own.into(),
    }
}
