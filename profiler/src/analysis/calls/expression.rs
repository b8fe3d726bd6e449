//! The size of a call as the user writes it: `arg2*arg3`, `int(arg1)*8+16`, `ret`.

use std::str::FromStr;

use super::call::ARGUMENTS;

/// Bounds the recursion in parsing, evaluating and dropping.
const LONGEST: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expression {
    Number(i64),
    /// Counted from 1.
    Argument(usize),
    Result,
    /// The low 32 bits, signed: the rest of an `int`'s register is undefined.
    Int(Box<Self>),
    Operation(Box<Self>, char, Box<Self>),
}

impl Expression {
    /// `None` if it overflows, divides by zero or is negative.
    pub(super) fn bytes(&self, arguments: &[u64], result: u64) -> Option<u64> {
        self.value(arguments, result)?.try_into().ok()
    }

    /// How many of the first arguments it needs.
    pub(super) fn arguments(&self) -> usize {
        match self {
            Self::Number(_) | Self::Result => 0,
            Self::Argument(number) => *number,
            Self::Int(inner) => inner.arguments(),
            Self::Operation(left, _, right) => left.arguments().max(right.arguments()),
        }
    }

    fn value(&self, arguments: &[u64], result: u64) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Argument(number) => Some(arguments[number - 1] as i64),
            Self::Result => Some(result as i64),
            Self::Int(inner) => Some((inner.value(arguments, result)? as i32).into()),
            Self::Operation(left, operator, right) => {
                let operation = match operator {
                    '+' => i64::checked_add,
                    '-' => i64::checked_sub,
                    '*' => i64::checked_mul,
                    _ => i64::checked_div,
                };
                operation(left.value(arguments, result)?, right.value(arguments, result)?)
            }
        }
    }
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a size can have at most {LONGEST} characters"));
        }
        let mut parser = Parser { rest: text };
        let parsed = parser.sum().and_then(|expression| match parser.rest.trim_start() {
            "" => Ok(expression),
            _ => Err("an operator".into()),
        });
        parsed.map_err(|expected| match parser.rest.trim_start() {
            "" => format!("expected {expected} at the end of '{text}'"),
            rest => format!("expected {expected} at '{rest}'"),
        })
    }
}

/// An error says what was expected at `rest`.
struct Parser<'a> {
    rest: &'a str,
}

type Parsed = Result<Expression, String>;

impl Parser<'_> {
    fn sum(&mut self) -> Parsed {
        self.chain("+-", |parser| parser.chain("*/", Self::operand))
    }

    fn chain(&mut self, operators: &str, operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(operator) = operators.chars().find(|&operator| self.take(operator)) {
            left = Expression::Operation(left.into(), operator, operand(self)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        let text = self.rest.trim_start();
        let (word, rest) =
            text.split_at(text.find(|it: char| !it.is_alphanumeric()).unwrap_or(text.len()));
        let number = word.strip_prefix("arg").and_then(|number| number.parse().ok());
        let simple = match (word, number) {
            ("ret", _) => Some(Expression::Result),
            (_, Some(number @ 1..=ARGUMENTS)) => Some(Expression::Argument(number)),
            _ => word.parse().ok().map(Expression::Number),
        };
        if simple.is_none() && !(["", "int"].contains(&word) && rest.starts_with('(')) {
            return Err(format!("a number, arg1 to arg{ARGUMENTS}, ret or int(...)"));
        }
        self.rest = rest;
        if let Some(simple) = simple {
            return Ok(simple);
        }
        self.take('(');
        let inner = self.sum()?;
        match (self.take(')'), word) {
            (false, _) => Err("')'".into()),
            (true, "int") => Ok(Expression::Int(inner.into())),
            (true, _) => Ok(inner),
        }
    }

    fn take(&mut self, character: char) -> bool {
        let rest = self.rest.trim_start().strip_prefix(character);
        rest.map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_is_cs_without_its_surprises() {
        for (text, bytes) in [
            ("arg2*arg3", Some(24)),
            (" 2 + arg2 * (ret - 1) / 2", Some(20)),
            ("int(arg1)*8", Some(56)),
            ("10-3-2", Some(5)),
            ("1/0", None),
            ("1-2", None),
            ("arg1*arg1", None),
        ] {
            let expression: Expression = text.parse().unwrap();
            assert_eq!(expression.bytes(&[0xdead_0000_0007, 4, 6], 10), bytes, "{text}");
        }
    }

    #[test]
    fn a_fault_is_located() {
        for (text, message) in [
            ("arg0", "at 'arg0'"),
            ("arg2*count", "at 'count'"),
            ("arg2*", "at the end"),
            ("(1", "expected ')'"),
            ("1 2", "an operator at '2'"),
            (&"(".repeat(9999), "at most"),
        ] {
            let error = text.parse::<Expression>().unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
