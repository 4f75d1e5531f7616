// helper decoded_pixels
/// `None` unless the bytes are an image in one of ONNX's formats.
fn decoded_pixels(bytes: &[u8]) -> Option<image::RgbImage> {
    use image::ImageFormat::{Bmp, Jpeg, Png, Pnm, Tiff, WebP};
    match image::guess_format(bytes) {
        // ONNX asks for libjpeg-turbo's pixels, and `image` rounds otherwise.
        Ok(Jpeg) => {
            let jpeg = libjpeg_turbo_rs::decompress_to(bytes, libjpeg_turbo_rs::PixelFormat::Rgb).ok()?;
            image::RgbImage::from_raw(jpeg.width as u32, jpeg.height as u32, jpeg.data)
        }
        Ok(Bmp | Png | Pnm | Tiff | WebP) => Some(image::load_from_memory(bytes).ok()?.into_rgb8()),
        _ => {
            let jpeg_2000 = hayro_jpeg2000::Image::new(bytes, &Default::default()).ok()?;
            Some(image::DynamicImage::from_decoder(jpeg_2000).ok()?.into_rgb8())
        }
    }
}

// helper decode_image: TensorCreationOptions, Vec, decoded_pixels, read_all, tensor_of_values
/// Rows, columns and channels. What cannot be decoded has no rows and no columns.
fn decode_image(file: Tensor<1, Int>, pixel_format: &str, options: impl Into<TensorCreationOptions>) -> Tensor<3, Int> {
    let picture = decoded_pixels(&read_all(file)).unwrap_or_default();
    let (rows, columns) = (picture.height() as usize, picture.width() as usize);
    let pixels = picture.pixels().map(|pixel| pixel.0);
    // ITU-R 601's weights, in 16 bits.
    let luma = |[red, green, blue]: [u32; 3]| ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16) as u8;
    let (values, channels): (Vec<u8>, _) = match pixel_format {
        "Grayscale" => (pixels.map(|pixel| luma(pixel.map(u32::from))).collect(), 1),
        "BGR" => (pixels.flat_map(|[red, green, blue]| [blue, green, red]).collect(), 3),
        _ => (pixels.flatten().collect(), 3),
    };
    tensor_of_values(values, [rows, columns, channels], options)
}
