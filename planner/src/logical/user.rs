//! Resolves calls of users' functions. As a macro does, one hides a built-in function of its name.

use sqlparser::ast::{Expr, Function, Ident, Spanned};

use super::Binder;
use super::spellings::expressions::{arguments, wrong_count};
use crate::functions::{Bound, Declaration};
use crate::plan::{Role, UserCall};
use crate::script::name_of;
use crate::{Body, Error, Kind, Result};

impl Binder<'_> {
    /// Gives the call the name that [`bound`](Self::bound) knows, unless the function is no user's.
    pub(super) fn bind_user_call(&self, name: &str, function: &mut Function) -> Result<bool> {
        let mut fields: Vec<String> = arguments(function).into_iter().map(field_name).collect();
        let count = fields.len();
        let declaration = match self.catalog.get(Kind::Function, name).map(|definition| &definition.body) {
            Some(Body::Shell(shell)) => {
                self.definition(Kind::Function, name)?;
                let inputs;
                (fields, inputs) = shell.parameters.iter().map(|it| (it.name.clone(), it.data_type.clone())).unzip();
                Some(Declaration { role: Role::Shell, inputs: Some(inputs), outputs: shell.columns.clone() })
            }
            Some(_) => None,
            None => self.catalog.registered.as_ref().and_then(|registered| registered.declaration(name)),
        };
        let Some(Declaration { role, inputs, outputs }) = declaration else { return Ok(false) };
        if let Some(inputs) = inputs.as_ref().filter(|inputs| inputs.len() != count) {
            return Err(wrong_count(name, inputs.len(), count));
        }
        if function.over.is_some() {
            return Err(Error::new(format!("not supported: {name}() as a window function")));
        }
        let name = if role == Role::Shell { name.into() } else { name.to_lowercase() };
        let (call, mut calls) = (UserCall { name, role, fields, outputs }, self.user_calls.borrow_mut());
        let number = calls.iter().position(|known| known.call == call).unwrap_or(calls.len());
        if number == calls.len() {
            calls.push(Bound::new(number, call, inputs));
        }
        let bound = Ident { span: function.name.span(), ..Ident::with_quote('"', &calls[number].name) };
        function.name = vec![bound].into();
        Ok(true)
    }

    pub(super) fn bound(&self, name: &str) -> Option<Bound> {
        self.user_calls.borrow().iter().find(|bound| bound.name == name).cloned()
    }

    pub(super) fn user_functions(&self) -> Vec<String> {
        let registered = self.catalog.registered.iter().flat_map(|registered| registered.names());
        registered.chain(self.catalog.names(Kind::Function).map(Into::into)).collect()
    }
}

/// An argument that is no column has only a position.
fn field_name(argument: &Expr) -> String {
    match argument {
        Expr::Identifier(name) => name_of(name),
        Expr::CompoundIdentifier(names) => names.last().map(name_of).unwrap_or_default(),
        _ => String::new(),
    }
}
