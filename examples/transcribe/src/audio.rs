//! From a WAV file to what Whisper hears: the logarithm of the power in 80 bands of the mel scale, every 10 ms.

use burn::prelude::*;
use std::f64::consts::TAU;
use tokenizers::Result;

const RATE: usize = 16_000;
const LENGTH: usize = 30 * RATE;
const WINDOW: usize = 400;
const HOP: usize = 160;
const BINS: usize = WINDOW / 2 + 1;
const BANDS: usize = 80;

/// Padded with silence to 30 seconds.
pub fn samples(file: &str) -> Result<Vec<f32>> {
    let reader = hound::WavReader::open(file)?;
    let format = reader.spec();
    if (format.sample_rate as usize, format.channels, format.bits_per_sample) != (RATE, 1, 16) {
        return Err(
            "the file must be mono, of 16 bits and 16 kHz; `ffmpeg -i IN -ac 1 -ar 16000 OUT.wav` makes one".into()
        );
    } else if reader.len() as usize > LENGTH {
        return Err("the file is longer than 30 seconds".into());
    }
    let mut samples = vec![0.0; LENGTH];
    for (sample, stored) in samples.iter_mut().zip(reader.into_samples::<i16>()) {
        *sample = f32::from(stored?) / 32768.0;
    }
    Ok(samples)
}

/// Of shape `[80, 3000]`.
pub fn log_mel(samples: Vec<f32>, device: &Device) -> Tensor<2> {
    // Frames are centred, and the signal is mirrored at its ends.
    let mirrored = |at: usize| samples[at.min(2 * (LENGTH - 1) - at)].into();
    let frames = matrix([WINDOW, LENGTH / HOP], |k, frame| mirrored((frame * HOP + k).abs_diff(WINDOW / 2)), device);
    let angle = |k: usize| TAU * k as f64 / WINDOW as f64;
    let [real, imaginary] = [f64::cos, f64::sin].map(|wave| {
        let with_hann_window = |bin, k| wave(angle(bin * k)) * (1.0 - angle(k).cos()) / 2.0;
        matrix([BINS, WINDOW], with_hann_window, device).matmul(frames.clone())
    });
    let power = matrix([BANDS, BINS], share_in_band, device).matmul(real.square() + imaginary.square());
    let level = power.clamp_min(1e-10).log() / std::f32::consts::LN_10;
    let loudest: f32 = level.clone().max().into_scalar();
    (level.clamp_min(loudest - 8.0) + 4.0) / 4.0
}

/// Bands are triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above.
fn share_in_band(band: usize, bin: usize) -> f64 {
    let step = 6.4_f64.ln() / 27.0;
    let highest_mel = 15.0 + (RATE as f64 / 2000.0).ln() / step;
    let [low, middle, high] = [band, band + 1, band + 2].map(|edge| {
        let mel = highest_mel * edge as f64 / (BANDS + 1) as f64;
        if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * ((mel - 15.0) * step).exp() }
    });
    let hertz = (bin * RATE) as f64 / WINDOW as f64;
    let height = f64::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
    height.max(0.0) * 2.0 / (high - low)
}

fn matrix([rows, columns]: [usize; 2], element: impl Fn(usize, usize) -> f64, device: &Device) -> Tensor<2> {
    let elements = (0..rows * columns).map(|k| element(k / columns, k % columns) as f32).collect();
    Tensor::from_data(TensorData::new(elements, [rows, columns]), device)
}
