//! Chats with SmolLM2: each line of standard input gets a greedy answer, of at most as many tokens as the argument says.

use burn::{prelude::*, tensor::DType};
use std::io::{Write, stdin, stdout};
use tokenizers::{DecodeOptions, EncodeOptions, Result};

mod smollm {
    include!(concat!(env!("OUT_DIR"), "/smollm/model.rs"));
}

const SYSTEM: &str = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face";

fn main() -> Result<()> {
    let longest = std::env::args().nth(1).map_or(Ok(512), |count| count.parse())?;
    let tokenizer = tokenizers::from_str(include_str!(concat!(env!("EXPORT"), "/tokenizer.json")))?;
    let encode = |text: &str| tokenizer.encode(text, &EncodeOptions::default()).wait().map(|all| all[0].ids().to_vec());
    let end_of_turn = tokenizer.token_to_id("<|im_end|>").ok_or("the tokenizer is not SmolLM2's")?;
    let (device, model) = (Device::default(), smollm::Model::default());
    let integers = (&device, DType::I64);

    // The state holds the keys and values of the first `seen` tokens.
    let (mut tokens, mut state, mut seen) = (encode(SYSTEM)?, smollm::State::empty(1, &device), 0);
    for line in stdin().lines() {
        tokens.extend(encode(&format!("<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", line?))?);
        let (start, mut text) = (tokens.len(), tokenizer.decode_stream(vec![], DecodeOptions::default()));
        for _ in 0..longest {
            let inputs = smollm::Inputs {
                input_ids: Tensor::<1, Int>::from_data(&tokens[seen..], integers).unsqueeze(),
                attention_mask: Tensor::ones([1, tokens.len()], integers),
                position_ids: Tensor::arange(seen as i64..tokens.len() as i64, integers).unsqueeze(),
            };
            let logits = model.try_forward(inputs, &mut state)?.logits;
            seen = tokens.len();
            let next: u32 = logits.slice_dim(1, -1..).argmax(2).into_scalar();
            if next == end_of_turn {
                break;
            }
            tokens.push(next);
            print!("{}", text.step(&[next])?.unwrap_or_default());
            stdout().flush()?;
        }
        println!();
        if std::env::var_os("SHOW_TOKENS").is_some() {
            eprintln!("{:?}", &tokens[start..]);
        }
    }
    Ok(())
}
