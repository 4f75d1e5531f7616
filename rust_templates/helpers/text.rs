// helper float_in
fn float_in(text: &str) -> Option<f64> {
    text.trim_ascii().parse().ok()
}

// helper integer_in
/// Reads the digits at the start, so that a fraction is cut off.
fn integer_in(text: &str) -> Option<i64> {
    let text = text.trim_ascii_start();
    let rest = text.trim_start_matches(['+', '-']).trim_start_matches(|c: char| c.is_ascii_digit());
    text[..text.len() - rest.len()].parse::<i128>().ok().map(|number| number as i64)
}

// helper parse_floats: StringTensor, TensorCreationOptions, float_in, tensor_of_values
fn parse_floats<const D: usize>(x: StringTensor<D>, options: impl Into<TensorCreationOptions>) -> Tensor<D> {
    let parse = |item: &str| float_in(item).unwrap_or_else(|| panic!("{item:?} is not a number"));
    tensor_of_values(x.iter().map(parse).collect(), x.dims(), options)
}

// helper parse_integers: StringTensor, TensorCreationOptions, integer_in, tensor_of_values
fn parse_integers<const D: usize>(x: StringTensor<D>, options: impl Into<TensorCreationOptions>) -> Tensor<D, Int> {
    let parse = |item: &str| integer_in(item).unwrap_or_else(|| panic!("{item:?} is not an integer"));
    tensor_of_values(x.iter().map(parse).collect(), x.dims(), options)
}

// helper format_integers: DType, StringTensor, format, read_all
fn format_integers<const D: usize>(x: Tensor<D, Int>) -> StringTensor<D> {
    let shape = x.dims();
    match x.dtype() {
        DType::U64 => StringTensor::new(read_all(x).into_iter().map(|number: u64| format!("{number}")), shape),
        _ => StringTensor::new(read_all(x).into_iter().map(|number: i64| format!("{number}")), shape),
    }
}

// helper format_floats: StringTensor, eight_digits, read_all
fn format_floats<const D: usize>(x: Tensor<D>) -> StringTensor<D> {
    let shape = x.dims();
    StringTensor::new(read_all(x).into_iter().map(eight_digits), shape)
}

// helper eight_digits: String, format
/// As C's `%.8g` writes it, with ONNX's names for what is not finite.
fn eight_digits(number: f64) -> String {
    let scientific = format!("{number:.7e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "INF");
    };
    let trimmed = |text: &str| String::from(text.trim_end_matches('0').trim_end_matches('.'));
    match exponent.parse::<i32>().expect("an exponent is an integer") {
        7 => format!("{number:.0}"),
        exponent @ -4..7 => trimmed(&format!("{number:.*}", (7 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}

// helper lowercase_strings: String, StringTensor
/// Letter by letter, as C does it, so that each stays one letter.
fn lowercase_strings<const D: usize>(x: StringTensor<D>, only_ascii: bool) -> StringTensor<D> {
    let lower = |c: char| if only_ascii { c.to_ascii_lowercase() } else { c.to_lowercase().next().unwrap_or(c) };
    StringTensor::new(x.iter().map(|item| item.chars().map(lower).collect::<String>()), x.dims())
}

// helper uppercase_strings: String, StringTensor
/// Letter by letter, as C does it, so that each stays one letter.
fn uppercase_strings<const D: usize>(x: StringTensor<D>, only_ascii: bool) -> StringTensor<D> {
    let upper = |c: char| match c {
        _ if only_ascii => Some(c.to_ascii_uppercase()),
        // With an iota below, a Greek capital may be one letter or two.
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => char::from_u32(c as u32 + 8),
        'ᾳ' | 'ῃ' | 'ῳ' => char::from_u32(c as u32 + 9),
        _ if c.to_uppercase().len() > 1 => Some(c),
        _ => c.to_uppercase().next(),
    };
    StringTensor::new(x.iter().map(|item| item.chars().filter_map(upper).collect::<String>()), x.dims())
}

// helper without_stop_words: StringTensor, Vec, string_place
/// The strings whose counterpart in `compared` is not among `sorted`. If none is left, one empty string.
fn without_stop_words(x: StringTensor<1>, compared: StringTensor<1>, sorted: StringTensor<1>) -> StringTensor<1> {
    let pairs = x.iter().zip(compared.iter());
    let mut kept: Vec<&str> = pairs.filter(|pair| string_place(pair.1, &sorted).is_none()).map(|pair| pair.0).collect();
    kept.resize(kept.len().max(1), "");
    StringTensor::new(&kept, [kept.len()])
}

// helper padded_strings: StringTensor, Vec
/// A row for each list, filled up to the length of the longest.
fn padded_strings(rows: &[Vec<&str>], padding: &str) -> StringTensor<2> {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let items = rows.iter().flat_map(|row| (0..width).map(|k| row.get(k).copied().unwrap_or(padding)));
    StringTensor::new(items, [rows.len(), width])
}

// helper split_strings: StringTensor, TensorCreationOptions, Vec, padded_strings, string_parts, tensor_of_values
/// The parts of each string, and how many there are. Without a delimiter, runs of spaces divide them.
fn split_strings(
    x: StringTensor<1>,
    delimiter: &str,
    most_parts: usize,
    options: impl Into<TensorCreationOptions>,
) -> (Tensor<1, Int>, StringTensor<2>) {
    let rows: Vec<_> = x.iter().map(|item| string_parts(item, delimiter, most_parts)).collect();
    let counts = rows.iter().map(|row| row.len() as i64).collect();
    (tensor_of_values(counts, x.dims(), options), padded_strings(&rows, ""))
}

// helper string_parts: Vec
fn string_parts<'a>(text: &'a str, delimiter: &str, most: usize) -> Vec<&'a str> {
    if !delimiter.is_empty() && !text.is_empty() {
        return text.splitn(most, delimiter).collect();
    }
    let (mut parts, mut rest) = (Vec::new(), text.trim_matches(' '));
    while !rest.is_empty() {
        let (part, after) = rest.split_once(' ').filter(|_| parts.len() + 1 < most).unwrap_or((rest, ""));
        parts.push(part);
        rest = after.trim_start_matches(' ');
    }
    parts
}

// helper compiled_regex
fn compiled_regex(pattern: &str) -> regex::Regex {
    let compiled = regex::RegexBuilder::new(pattern).size_limit(usize::MAX).build();
    compiled.expect("the pattern was checked at conversion")
}

// helper match_strings: StringTensor, TensorCreationOptions, compiled_regex, tensor_of_values
fn match_strings<const D: usize>(
    x: StringTensor<D>,
    pattern: &str,
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, Bool> {
    let pattern = compiled_regex(pattern);
    tensor_of_values(x.iter().map(|item| pattern.is_match(item)).collect(), x.dims(), options)
}

// helper token_rows: StringTensor, Vec, padded_strings
/// With `marks`, each row gets a mark for its start and one for its end, unless there is no token at all.
fn token_rows(mut rows: Vec<Vec<&str>>, marks: bool, padding: &str) -> StringTensor<2> {
    if marks && rows.iter().any(|row| !row.is_empty()) {
        for row in &mut rows {
            row.insert(0, "\u{2}");
            row.push("\u{3}");
        }
    }
    padded_strings(&rows, padding)
}

// helper tokenize_characters: StringTensor, token_rows
fn tokenize_characters(x: StringTensor<1>, marks: bool, padding: &str) -> StringTensor<2> {
    let rows = x.iter().map(|item| item.split_inclusive(|_| true).collect());
    token_rows(rows.collect(), marks, padding)
}

// helper tokenize_matches: StringTensor, Vec, compiled_regex, token_rows
/// A token is a match of at least `shortest` characters.
fn tokenize_matches(x: StringTensor<1>, pattern: &str, shortest: usize, marks: bool, padding: &str) -> StringTensor<2> {
    let pattern = compiled_regex(pattern);
    let tokens = |item| {
        let (mut tokens, mut start) = (Vec::new(), 0);
        while let Some(found) = pattern.find_at(item, start) {
            if found.as_str().chars().count() >= shortest {
                tokens.push(found.as_str());
                start = found.end();
            } else {
                start = found.start() + found.as_str().chars().next().map_or(1, char::len_utf8);
            }
        }
        tokens
    };
    token_rows(x.iter().map(tokens).collect(), marks, padding)
}

// helper tokenize_between: StringTensor, Vec, compiled_regex, token_rows, vec
/// Each separator in turn divides the tokens so far, and those under `shortest` characters are dropped.
fn tokenize_between<const N: usize>(
    x: StringTensor<1>,
    separators: [&str; N],
    shortest: usize,
    marks: bool,
    padding: &str,
) -> StringTensor<2> {
    let mut rows: Vec<Vec<&str>> = x.iter().map(|item| vec![item]).collect();
    for separator in separators.map(compiled_regex) {
        for row in &mut rows {
            let parts = row.iter().flat_map(|&token| separator.split(token));
            *row = parts.filter(|part| part.chars().count() >= shortest).collect();
        }
    }
    token_rows(rows, marks, padding)
}

// helper count_sorted_grams: DType, Vec, read_all, sorted_place, tensor_of_values
/// Adds 1 to the column of an n-gram each time it occurs in a row, with its items up to `longest_gap` apart.
fn count_sorted_grams(
    counts: Tensor<2>,
    tokens: Tensor<2, Int>,
    sorted: Tensor<2, Int>,
    columns: Tensor<1, Int>,
    longest_gap: usize,
) -> Tensor<2> {
    let ([rows, width], [_, row_length], [count, length]) = (counts.dims(), tokens.dims(), sorted.dims());
    let device = counts.device();
    let mut counts: Vec<f32> = read_all(counts);
    let (tokens, sorted, columns): (Vec<i64>, Vec<i64>, Vec<i64>) =
        (read_all(tokens), read_all(sorted), read_all(columns));
    for (row, counts) in tokens.chunks(row_length.max(1)).zip(counts.chunks_mut(width)) {
        for gap in 1..=longest_gap.min(row_length) {
            for window in row.windows((length - 1) * gap + 1) {
                let gram: Vec<i64> = window.iter().step_by(gap).copied().collect();
                if let Some(place) = sorted_place(&gram[..], count, |k| &sorted[k * length..][..length]) {
                    counts[columns[place] as usize] += 1.0;
                }
            }
        }
    }
    tensor_of_values(counts, [rows, width], (&device, DType::F32))
}
