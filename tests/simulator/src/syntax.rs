//! PTX text as statements. A module has one kernel and no functions, as CubeCL's do.

use crate::Result;

pub struct Entry {
    pub name: String,
    pub parameters: Vec<Variable>,
    /// Those in shared and local memory.
    pub variables: Vec<Variable>,
    pub statements: Vec<Statement>,
}

pub struct Variable {
    /// `param`, `shared` or `local`.
    pub space: String,
    pub name: String,
    pub alignment: usize,
    /// 0 for shared memory whose size the launch gives.
    pub size: usize,
}

pub enum Statement {
    Label(String),
    Registers { names: Vec<String>, bits: usize },
    Instruction(Instruction),
}

#[derive(Clone)]
pub struct Instruction {
    /// A predicate register, and the value that it must have.
    pub guard: Option<(String, bool)>,
    /// As `ld.global.v4.f32`.
    pub opcode: String,
    /// Each is one word, or the several of a vector in braces. An address keeps its brackets.
    pub operands: Vec<Vec<String>>,
}

/// The width of a type such as `u16`, `f32`, `bf16x2` or `pred`.
pub fn bits_of(kind: &str) -> Option<usize> {
    match kind {
        "pred" => Some(1),
        "bf16" => Some(16),
        "bf16x2" => Some(32),
        _ => kind.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok(),
    }
}

pub fn parse(ptx: &str) -> Result<Entry> {
    let lines = ptx.lines().map(|line| line.split("//").next().unwrap_or("").trim());
    let code = lines.filter(|line| !line.starts_with(".loc\t") && !line.starts_with(".loc ")).collect::<Vec<_>>();
    let code = code.join("\n");
    let (before, entry) = code.split_once(".entry").ok_or("there is no kernel")?;
    let (name, entry) = entry.split_once('(').ok_or("the kernel has no parameter list")?;
    let (parameters, entry) = entry.split_once(')').ok_or("the parameter list has no end")?;
    let parameters = parameters.split(',').filter(|text| !text.trim().is_empty()).map(variable);

    let mut parsed = Entry {
        name: name.trim().into(),
        parameters: parameters.collect::<Result<_>>()?,
        variables: before.lines().filter(|line| line.contains(".shared")).map(variable).collect::<Result<_>>()?,
        statements: Vec::new(),
    };
    for text in body(entry)?.split(';') {
        parsed.add(text)?;
    }
    Ok(parsed)
}

/// What lies between the first brace and the one that closes it.
fn body(entry: &str) -> Result<&str> {
    let start = entry.find('{').ok_or("the kernel has no body")?;
    let mut depth = 0;
    for (place, brace) in entry.match_indices(['{', '}']) {
        depth += if brace == "{" { 1 } else { -1 };
        if depth == 0 {
            return Ok(&entry[start + 1..place]);
        }
    }
    Err("the kernel's body has no end".into())
}

impl Entry {
    fn add(&mut self, text: &str) -> Result<()> {
        // A scope's braces can go: its registers are declared anew wherever it is repeated.
        let text = text.trim_start_matches(|letter: char| letter.is_whitespace() || "{}".contains(letter));
        let first_word = text.split_whitespace().next().unwrap_or("");
        if let Some(label) = first_word.strip_suffix(':') {
            self.statements.push(Statement::Label(label.into()));
            return self.add(&text[first_word.len()..]);
        }
        match first_word {
            "" | ".pragma" => {}
            ".shared" | ".local" => self.variables.push(variable(text)?),
            _ if first_word.starts_with(".reg") => self.statements.push(registers(text)?),
            _ => self.statements.push(Statement::Instruction(instruction(text))),
        }
        Ok(())
    }
}

/// As `.param .align 8 .b8 name[40]`.
fn variable(text: &str) -> Result<Variable> {
    let words: Vec<_> = text.trim_end_matches(';').split_whitespace().collect();
    let unreadable = || format!("unknown declaration `{text}`");
    let directives = || words.iter().filter_map(|word| word.strip_prefix('.'));
    let space = directives().find(|word| ["param", "shared", "local"].contains(word)).ok_or_else(unreadable)?;
    let element = directives().find_map(bits_of).ok_or_else(unreadable)? / 8;
    let alignment = words.windows(2).find(|pair| pair[0] == ".align").and_then(|pair| pair[1].parse().ok());
    let declarator = words.last().ok_or_else(unreadable)?;
    let (name, count) = match declarator.split_once('[') {
        Some((name, count)) => (name, count.trim_end_matches(']').parse().unwrap_or(0)),
        None => (*declarator, 1),
    };
    Ok(Variable {
        space: space.into(),
        name: name.into(),
        alignment: alignment.unwrap_or(element),
        size: element * count,
    })
}

/// As `.reg .b32 %r<40>` or `.reg .b16 low, high`.
fn registers(text: &str) -> Result<Statement> {
    let unreadable = || format!("unknown declaration `{text}`");
    let declaration = text[".reg".len()..].trim_start().trim_start_matches('.');
    let (kind, list) = declaration.split_once(char::is_whitespace).ok_or_else(unreadable)?;
    let mut names = Vec::new();
    for name in list.split(',').map(str::trim) {
        match name.split_once('<') {
            Some((stem, count)) => {
                let count: usize = count.trim_end_matches('>').parse().map_err(|_| unreadable())?;
                names.extend((0..count).map(|number| format!("{stem}{number}")));
            }
            None => names.push(name.into()),
        }
    }
    Ok(Statement::Registers { names, bits: bits_of(kind).ok_or_else(unreadable)? })
}

fn instruction(text: &str) -> Instruction {
    let (first_word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if let Some(guard) = first_word.strip_prefix('@') {
        let guard = (guard.trim_start_matches('!').into(), !guard.starts_with('!'));
        return Instruction { guard: Some(guard), ..instruction(rest.trim_start()) };
    }
    let mut operands: Vec<Vec<String>> = Vec::new();
    let mut in_vector = false;
    for word in rest.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        let bare = word.trim_matches(['{', '}']).trim().to_owned();
        match operands.last_mut() {
            Some(vector) if in_vector => vector.push(bare),
            _ => operands.push(vec![bare]),
        }
        in_vector = (in_vector || word.starts_with('{')) && !word.ends_with('}');
    }
    Instruction { guard: None, opcode: first_word.into(), operands }
}
