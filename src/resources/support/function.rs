//! Short forms for the signatures of functions.

use tf_provider::schema::{Description, FunctionSchema, Parameter, Type};

pub fn list_of_strings() -> Type {
    Type::List(Box::new(Type::String))
}

pub fn parameter(name: &str, param_type: Type, description: &str) -> Parameter {
    let description = Description::markdown(description);
    Parameter { name: name.into(), param_type, allow_null: false, allow_unknown: false, description }
}

pub fn signature(parameters: Vec<Parameter>, return_type: Type, summary: &str, description: &str) -> FunctionSchema {
    let description = Description::markdown(description);
    FunctionSchema { parameters, variadic: None, return_type, summary: summary.into(), description, deprecated: None }
}
