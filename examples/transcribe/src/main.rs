//! Transcribes up to 30 seconds of speech in a WAV file with Whisper, greedily. The language is detected.

use burn::{prelude::*, tensor::DType};
use serde_json::Value;
use tokenizers::{DecodeOptions, Result};

mod audio;
mod encoder {
    include!(concat!(env!("OUT_DIR"), "/whisper/encoder_model.rs"));
}
mod decoder {
    include!(concat!(env!("OUT_DIR"), "/whisper/decoder_model_merged.rs"));
}

const MOST_TOKENS: usize = 444; // the decoder has 448 positions, and the prompt takes four

fn main() -> Result<()> {
    let file = std::env::args().nth(1).ok_or("usage: transcribe FILE.wav")?;
    let tokenizer = tokenizers::from_str(include_str!(concat!(env!("EXPORT"), "/tokenizer.json")))?;
    let id = |token| tokenizer.token_to_id(token).ok_or("the tokenizer is not that of a multilingual Whisper");
    let config: Value = serde_json::from_str(include_str!(concat!(env!("EXPORT"), "/generation_config.json")))?;
    let ids_of = |key| serde_json::from_value::<Vec<u32>>(config[key].clone());
    let (never, not_first) = (ids_of("suppress_tokens")?, ids_of("begin_suppress_tokens")?);

    let device = Device::default();
    let input_features = audio::log_mel(audio::samples(&file)?, &device).unsqueeze();
    let speech = encoder::Model::default().try_forward(encoder::Inputs { input_features })?.last_hidden_state;

    let (decoder, mut state) = (decoder::Model::default(), decoder::State::empty(1, &device));
    let mut likeliest_after = |token: u32, is_allowed: &dyn Fn(u32) -> bool| -> Result<u32> {
        let input_ids = Tensor::from_data([[token]], (&device, DType::I64));
        let inputs = decoder::Inputs { input_ids, encoder_hidden_states: speech.clone() };
        let logits = decoder.try_forward(inputs, &mut state)?.logits.into_data();
        let allowed = (0..).zip(logits.iter::<f32>()).filter(|&(token, _)| is_allowed(token));
        Ok(allowed.max_by(|a, b| a.1.total_cmp(&b.1)).ok_or("no token is allowed")?.0)
    };

    let languages = id("<|en|>")?..id("<|translate|>")?;
    let language = likeliest_after(id("<|startoftranscript|>")?, &|token| languages.contains(&token))?;
    for token in [language, id("<|transcribe|>")?] {
        likeliest_after(token, &|_| true)?;
    }
    let mut text = Vec::new();
    let mut next = likeliest_after(id("<|notimestamps|>")?, &|t| !never.contains(&t) && !not_first.contains(&t))?;
    while next != id("<|endoftext|>")? && text.len() < MOST_TOKENS {
        text.push(next);
        next = likeliest_after(next, &|token| !never.contains(&token))?;
    }
    println!("{}", tokenizer.decode(&text, &DecodeOptions::default())?.trim());
    Ok(())
}
