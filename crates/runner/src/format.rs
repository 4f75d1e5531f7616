//! Lays out generated Rust, and checks its syntax on the way.

use pyo3::{exceptions::PySyntaxError, prelude::*};
use quote::ToTokens;
use syn::{Expr, Macro, Token, punctuated::Punctuated, visit_mut, visit_mut::VisitMut};

/// Formats a Rust file, keeping only the parentheses that precedence needs.
#[pyfunction]
pub fn format_rust(source: &str) -> PyResult<String> {
    let mut file = syn::parse_file(source).map_err(|e| PySyntaxError::new_err(e.to_string()))?;
    DropParentheses.visit_file_mut(&mut file);
    Ok(prettyplease::unparse(&file))
}

/// The emitter brackets every operand. The printer puts back the brackets that matter.
struct DropParentheses;

impl VisitMut for DropParentheses {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        while let Expr::Paren(outer) = expr {
            *expr = std::mem::replace(&mut *outer.expr, Expr::PLACEHOLDER);
        }
        visit_mut::visit_expr_mut(self, expr);
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        if let Ok(mut args) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated) {
            args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
            call.tokens = args.into_token_stream();
        } else if let Ok(mut args) = call.parse_body_with(Punctuated::<Expr, Token![;]>::parse_separated_nonempty) {
            args.iter_mut().for_each(|arg| self.visit_expr_mut(arg));
            call.tokens = args.into_token_stream();
        }
    }
}
