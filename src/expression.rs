//! Room for the `cel` crate, whose parser and interpreter recurse with large frames.

use std::sync::Arc;

use cel::{Context, Env, Program};

/// These two keep it within its stack.
pub const MAX_LENGTH: usize = 4096;
const STACK: usize = 64 << 20;

/// Compiles an expression, and gives it to `work` with a context that has CEL's own functions.
pub fn with<T: Send>(
    source: &str,
    work: impl FnOnce(&Program, Context<'_, '_>) -> Result<T, String> + Send,
) -> Result<T, String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("keep it within {MAX_LENGTH} bytes"));
    }
    let compile = || {
        let environment = Arc::new(Env::stdlib());
        let program = environment
            .compile(source)
            .map_err(|found| found.errors.into_iter().map(|error| error.msg).collect::<Vec<_>>().join("; "))?;
        work(&program, Context::with_env(environment))
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, compile);
        thread.map_err(|error| error.to_string())?.join().unwrap_or_else(|_| Err("it is not valid CEL".into()))
    })
}
