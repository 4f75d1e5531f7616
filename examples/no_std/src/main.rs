fn main() {
    let upright_bar = std::array::from_fn(|k| matches!(k % 8, 3 | 4).into());
    println!("digit: {}", digits_no_std::classify(upright_bar));
}
