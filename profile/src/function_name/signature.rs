//! The parts of a C++ or Java signature.

/// `ns::f` for `ns::f(int) const`, and `memcpy` for `memcpy@@GLIBC_2.14`.
pub fn bare_name(name: &str) -> &str {
    split_signature(without_version(name)).0
}

/// `ns::f<int>` for `long ns::f<int>(int) const`.
pub fn plain_name(name: &str) -> &str {
    without_return_type(bare_name(name))
}

pub(crate) fn without_version(name: &str) -> &str {
    name.split_once('@').map_or(name, |(name, _)| name)
}

/// What comes before the parameter list, and the list without its parentheses.
pub(crate) fn split_signature(name: &str) -> (&str, Option<&str>) {
    let signature = name.trim_end_matches([' ', '&']).trim_end_matches(" const");
    let Some(inner) = signature.strip_suffix(')') else { return (name, None) };
    let mut depth = 1;
    let opening = inner.rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    opening.filter(|&at| at > 0).map_or((name, None), |at| (&name[..at], Some(&inner[at + 1..])))
}

pub(crate) fn without_return_type(front: &str) -> &str {
    let front = front.trim_end();
    let end = front.find("operator").unwrap_or(front.len());
    let mut depth = 0;
    let space = front[..end].rfind(|character| {
        depth += i32::from(">)".contains(character)) - i32::from("<(".contains(character));
        depth == 0 && character == ' '
    });
    space.map_or(front, |at| front[at + 1..].trim_start_matches(['*', '&']))
}

/// `ns::f` for `ns::f<int>` and for `ns::f[abi:cxx11]`.
pub(super) fn without_template_arguments(plain: &str) -> &str {
    let mut depth = 0;
    let opening = plain.rfind(|character| {
        depth += i32::from(character == '>') - i32::from(character == '<');
        depth == 0
    });
    let name = opening.filter(|_| plain.ends_with('>')).map_or(plain, |at| &plain[..at]);
    let name = name.trim_end_matches("::");
    name.rsplit_once("[abi:").filter(|(_, tag)| tag.ends_with(']')).map_or(name, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_has_no_parameters_or_version() {
        for (name, bare) in [
            ("ns::f(int, void (*)(int)) const", "ns::f"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("(anonymous namespace)::g()", "(anonymous namespace)::g"),
            ("(below main)", "(below main)"),
            ("unbalanced)", "unbalanced)"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }
}
