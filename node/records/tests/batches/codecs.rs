//! The forms that each codec comes in, and batches that would take too long to check.

use std::io::Write;

use flate2::GzBuilder;
use loglane_records::*;
use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};

use crate::encoding::{Codec, Raw, Rec, assert_invalid, encode_all, gzip, lz4, varint};

fn plain() -> Vec<u8> {
    encode_all(&[Rec::at(1), Rec::at(2)])
}

fn compressed() -> impl Iterator<Item = Codec> {
    Codec::ALL.into_iter().filter(|&codec| codec != Codec::None)
}

fn zeros(len: usize) -> Rec {
    Rec { value: Some(vec![0; len]), ..Rec::at(1) }
}

#[test]
fn stream_that_is_cut_short_or_runs_on_is_invalid() {
    for codec in compressed() {
        let body = codec.compress(&plain());
        for len in 0..body.len() {
            assert_invalid(&Raw::around(codec, 2, body[..len].to_vec()));
        }
        assert_invalid(&Raw::around(codec, 2, [&body[..], &[0]].concat()));
        assert!(Raw::around(codec, 2, body).validate().is_ok(), "{codec:?} recovers from its errors");
    }
}

#[test]
fn concatenated_streams_are_one_batch() {
    let plain = plain();
    for codec in [Codec::Gzip, Codec::SnappyFramed, Codec::ZstdSized, Codec::ZstdStreamed] {
        let body = [&plain[..5], &[], &plain[5..]].map(|part| codec.compress(part)).concat();
        assert!(Raw::around(codec, 2, body).validate().is_ok(), "{codec:?}");
    }
}

#[test]
fn gzip_header_may_have_every_optional_field() {
    let body = gzip(GzBuilder::new().extra(*b"ex\0ra").filename("name").comment("comment"), &plain());
    assert!(Raw::around(Codec::Gzip, 2, body).validate().is_ok());
}

#[test]
fn codecs_own_checksums_are_checked() {
    for (codec, from_end) in
        [(Codec::Gzip, 8), (Codec::Gzip, 4), (Codec::Lz4WithChecksums, 4), (Codec::Lz4WithChecksums, 12)]
    {
        let mut body = codec.compress(&plain());
        let at = body.len() - from_end;
        body[at] ^= 1;
        assert_invalid(&Raw::around(codec, 2, body));
    }
}

#[test]
fn lz4_blocks_may_be_large_but_not_linked() {
    let plain = encode_all(&[zeros(5 << 20)]);
    assert!(
        Raw::around(Codec::Lz4, 1, lz4(FrameInfo::new().block_size(BlockSize::Max4MB), &plain))
            .validate()
            .is_ok()
    );
    assert_invalid(&Raw::around(Codec::Lz4, 1, lz4(FrameInfo::new().block_mode(BlockMode::Linked), &plain)));
}

#[test]
fn zstd_window_may_be_that_of_the_highest_level_and_no_larger() {
    let with_window = |log: u8| {
        let mut body = Codec::ZstdStreamed.compress(&plain());
        assert_eq!(body[4], 0, "the frame has a window descriptor and no content size");
        body[5] = (log - 10) << 3;
        Raw::around(Codec::ZstdStreamed, 2, body)
    };
    assert!(with_window(27).validate().is_ok());
    assert_invalid(&with_window(28));
}

#[test]
fn snappy_block_cannot_ask_for_more_than_it_could_hold() {
    assert_invalid(&Raw::around(Codec::SnappyRaw, 1, vec![0xff, 0xff, 0xff, 0x1f, 0, 0]));
}

#[test]
fn bomb_is_too_large() {
    let too_far = BatchError::ExpandsTooFar { limit: MAX_DECOMPRESSED_BYTES };
    let of_mebibytes = |count: usize| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        (0..count).for_each(|delta| encoder.write_all(&zeros(1 << 20).encode(delta as i64)).unwrap());
        Raw::around(Codec::ZstdStreamed, count as i32, encoder.finish().unwrap())
    };
    assert!(of_mebibytes((MAX_DECOMPRESSED_BYTES >> 20) - 1).validate().is_ok());
    assert_eq!(of_mebibytes(MAX_DECOMPRESSED_BYTES >> 20).validate().unwrap_err(), too_far);

    // A record that announces a gigabyte is refused on its word.
    let announcement = [varint(1 << 30), vec![0, 0, 0], varint(1 << 29)].concat();
    for codec in compressed() {
        assert_eq!(Raw::around(codec, 1, codec.compress(&announcement)).validate().unwrap_err(), too_far);
    }
}

#[test]
fn batches_share_an_allowance() {
    let limits = Limits::default();
    for codec in compressed() {
        let bytes = Raw::of(codec, &[zeros(400 << 10)]).bytes();
        let mut allowance = 1 << 20;
        let mut decides = || validate_within(&bytes, &limits, &mut allowance).map(Result::unwrap).is_some();
        assert_eq!([decides(), decides(), decides()], [true, true, false], "{codec:?}");
        assert_eq!(allowance, 0);
    }
    assert!(validate_within(&Raw::of(Codec::None, &[zeros(100)]).bytes(), &limits, &mut 0).unwrap().is_ok());
}
