//! From text to tokens, within the limits on a statement's size.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::dialect::TarnDialect;
use crate::error::Result;

pub const MAX_SQL_BYTES: usize = 16 << 20;
/// How deep parentheses and subqueries may nest.
pub const MAX_NESTING: usize = 128;
/// How many operators may chain, as in `a OR b OR …`. The parser builds such a chain
/// in a loop, but everything after it recurses.
const MAX_CHAIN: usize = 4000;
/// How often a query within parentheses may have to be parsed.
const MAX_TRIES: usize = 4096;
const OPERATOR_WORDS: &[Keyword] = {
    use Keyword::*;
    &[
        AND, AT, BETWEEN, COLLATE, DIV, ILIKE, IN, IS, LIKE, MATCH, MEMBER, NOT, NOTNULL, OPERATOR,
        OR, OVERLAPS, REGEXP, RLIKE, SIMILAR, XOR,
    ]
};
/// The Postgres protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 65_535;
const MAX_OUTLINE_CHARS: usize = 256;

fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    Tokenizer::new(&TarnDialect, sql)
        .tokenize_with_location()
        .map_err(|error| err!(Syntax, "syntax error: {error}"))
}

/// The tokens of each statement that has any, without white space.
pub fn statements(sql: &str) -> Result<Vec<Vec<TokenWithSpan>>> {
    if sql.len() > MAX_SQL_BYTES {
        bail!(TooComplex, "the SQL text has {} bytes; the limit is {MAX_SQL_BYTES}", sql.len());
    }
    let mut statements = vec![Vec::new()];
    for token in tokenize(sql)? {
        match (&token.token, statements.last_mut()) {
            (Token::Whitespace(Whitespace::MultiLineComment(text)), Some(statement)) => {
                let hint = super::streams::hint(text).into_iter().flatten();
                statement.extend(hint.map(|own| TokenWithSpan::new(own, token.span)));
            }
            (Token::Whitespace(_), _) => {}
            (Token::SemiColon, _) | (_, None) => statements.push(Vec::new()),
            (_, Some(statement)) => statement.push(token),
        }
    }
    statements.retain(|tokens| !tokens.is_empty());
    statements
        .iter()
        .try_for_each(|tokens| check_chains(tokens).and_then(|()| check_tries(tokens)))?;
    Ok(statements)
}

/// The text that tokens came from, read once from start to end.
pub struct Source<'a> {
    rest: &'a str,
    /// Where `rest` starts.
    place: Location,
    /// Where the statement that is being parsed ends.
    pub end: Location,
}

impl<'a> Source<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { rest: sql, place: Location::new(1, 1), end: Location::empty() }
    }

    /// The text from the last place asked for up to this one.
    fn take_until(&mut self, end: Location) -> &'a str {
        let mut chars = self.rest.chars();
        while self.place < end
            && let Some(c) = chars.next()
        {
            let Location { line, column } = self.place;
            self.place = if c == '\n' {
                Location::new(line + 1, 1)
            } else {
                Location::new(line, column + 1)
            };
        }
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.len() - chars.as_str().len());
        taken
    }

    /// The statement from `start` on.
    pub fn from(&mut self, start: Location) -> &'a str {
        self.take_until(start);
        self.take_until(self.end)
    }
}

/// The start of a statement with `?` for each literal, which may be private, for a table to record.
pub fn outline(tokens: &[TokenWithSpan]) -> String {
    let (mut text, mut last_end) = (String::new(), tokens.first().map(|first| first.span.start));
    for TokenWithSpan { token, span } in tokens {
        if last_end.replace(span.end) != Some(span.start) {
            text.push(' ');
        }
        let spelled = token.to_string();
        let is_literal = match token {
            Token::Word(_) => false,
            Token::Number(..) | Token::DollarQuotedString(_) => true,
            _ => spelled.contains(['\'', '"']),
        };
        text += if is_literal { "?" } else { &spelled };
        if let Some((cut, _)) = text.char_indices().nth(MAX_OUTLINE_CHARS) {
            text.truncate(cut);
            text.pop();
            return text + "…";
        }
    }
    text
}

/// Cuts a script after each semicolon that ends a statement. What follows the last is given apart,
/// and is empty if it holds only white space and comments.
pub fn split(script: &str) -> (Vec<&str>, &str) {
    let mut tokens = Vec::new();
    let complete =
        Tokenizer::new(&TarnDialect, script).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let (mut pieces, mut source, mut is_blank) = (Vec::new(), Source::new(script), true);
    for TokenWithSpan { token, span } in tokens {
        if token == Token::SemiColon {
            let piece = source.take_until(span.end);
            pieces.extend((!std::mem::replace(&mut is_blank, true)).then_some(piece));
        } else {
            is_blank &= matches!(token, Token::Whitespace(_));
        }
    }
    (pieces, if complete && is_blank { "" } else { source.rest })
}

/// Numbers each `?` as `$1`, `$2`, … and gives the highest parameter number.
pub fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut marks, mut highest) = (0, 0);
    for token in tokens {
        let Token::Placeholder(text) = &mut token.token else { continue };
        if text == "?" {
            marks += 1;
            *text = format!("${marks}");
        } else {
            highest =
                highest.max(match text.strip_prefix('$').and_then(|number| number.parse().ok()) {
                    Some(number @ 1..=MAX_PARAMETERS) => number,
                    _ => bail!(
                        UndefinedParameter,
                        "{text} is not a parameter: write ? or $1 to ${MAX_PARAMETERS}"
                    ),
                });
        }
    }
    if marks > 0 && highest > 0 {
        bail!(Syntax, "a statement can't have both ? and $n parameters");
    } else if marks > MAX_PARAMETERS {
        bail!(TooComplex, "the statement has {marks} parameters; the limit is {MAX_PARAMETERS}");
    }
    Ok(marks.max(highest))
}

/// An upper estimate of the depth of one pair of parentheses' content.
#[derive(Default)]
struct Level {
    /// Set operations and joins, which chain across commas.
    relations: usize,
    /// Operators in the current list item, and the deepest thing in parentheses there.
    operators: usize,
    inner: usize,
    deepest_item: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.relations + self.deepest_item.max(self.operators + self.inner)
    }
}

fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut around) = (Level::default(), Vec::new());
    for TokenWithSpan { token, .. } in tokens {
        let keyword = if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
        match (token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                around.push(std::mem::take(&mut level))
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END)
                if !around.is_empty() =>
            {
                let closed = std::mem::replace(&mut level, around.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.depth());
                level.operators += 1;
            }
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::SELECT) => {
                level.deepest_item = level.deepest_item.max(level.operators + level.inner);
                (level.operators, level.inner) = (0, 0);
            }
            (
                _,
                Keyword::UNION
                | Keyword::EXCEPT
                | Keyword::INTERSECT
                | Keyword::MINUS
                | Keyword::JOIN,
            ) => level.relations += 1,
            (Token::Word(_), word) if !OPERATOR_WORDS.contains(&word) => {}
            (
                Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Placeholder(_)
                | Token::Period,
                _,
            ) => {}
            _ => level.operators += 1,
        }
        if around.len() > MAX_NESTING {
            bail!(TooComplex, "the statement nests more than {MAX_NESTING} deep");
        }
        if level.depth() > MAX_CHAIN {
            bail!(
                TooComplex,
                "the statement chains more than {MAX_CHAIN} operators; for many values, use IN (…)"
            );
        }
    }
    Ok(())
}

/// sqlparser takes a parenthesis in FROM for a query's, and failing that for a join's. So the tries
/// of `FROM ((SELECT * FROM ((…` multiply, and no operand is parsed by which to count them.
fn check_tries(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::{DELETE, INSERT, MERGE, SELECT, UPDATE, VALUES, WITH};
    let (mut around, mut tries, mut just_opened) = (Vec::new(), 1, 0);
    for TokenWithSpan { token, .. } in tokens {
        match token {
            Token::LParen => around.push(tries),
            Token::RParen => tries = around.pop().unwrap_or(1),
            Token::Word(word) if just_opened > 0 => match word.keyword {
                SELECT | WITH | VALUES | INSERT | DELETE | MERGE => tries *= just_opened,
                // `(UPDATE t JOIN …` also reads as a join of a table of that name.
                UPDATE => tries *= just_opened + 1,
                _ => {}
            },
            _ => {}
        }
        just_opened = if *token == Token::LParen { just_opened + 1 } else { 0 };
        if tries > MAX_TRIES {
            bail!(TooComplex, "the statement nests too many subqueries in doubled parentheses");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_script_is_cut_only_at_semicolons_that_end_statements() {
        let script = "SELECT 'é;'; -- no;\n;SELECT\r\n 2; /* ; */";
        assert_eq!(split(script), (vec!["SELECT 'é;';", "SELECT\r\n 2;"], ""));
        assert_eq!(split("SELECT 1; SELECT 'open;"), (vec!["SELECT 1;"], " SELECT 'open;"));
    }
}
