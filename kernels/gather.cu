// The CUDA form of gather.py.

KERNEL gather_dense(ARRAY(const float, values), ARRAY(const i32, genes), ARRAY(const i32, samples),
            ARRAY(const double, shift), ARRAY(const double, scale), ARRAY(float, out)) {
    // Each half of a warp writes 64 consecutive bytes. The L1 cache serves the reads of neighbouring genes.
    EACH(cell, out_rows * SAMPLES_PER_ITEM) {
        const i64 i = cell / SAMPLES_PER_ITEM, s = (i64)blockIdx.x * SAMPLES_PER_ITEM + cell % SAMPLES_PER_ITEM;
        if (s < samples_rows) out[i * out_cols + s] = (values[samples[s] * values_cols + genes[i]] - shift[i]) * scale[i];
    }
}

KERNEL gather_sparse(ARRAY(const i64, row_offsets), ARRAY(const i32, columns), ARRAY(const float, values),
               ARRAY(const float, fill_values), ARRAY(const i32, output_rows), ARRAY(const i32, samples),
               ARRAY(const double, shift), ARRAY(const double, scale), ARRAY(float, out)) {
    const i64 first = (i64)blockIdx.x * SAMPLES_PER_ITEM;
    const i64 last = min(first + SAMPLES_PER_ITEM, samples_rows);
    EACH(cell, out_rows * SAMPLES_PER_ITEM) {
        const i64 i = cell / SAMPLES_PER_ITEM, s = first + cell % SAMPLES_PER_ITEM;
        if (s < last) out[i * out_cols + s] = (fill_values[i] - shift[i]) * scale[i];
    }
    __syncthreads();
    for (i64 s = first; s < last; s++) {
        const i64 begin = row_offsets[samples[s]];
        EACH(entry, row_offsets[samples[s] + 1] - begin) {
            const i64 i = output_rows[columns[begin + entry]];
            if (i >= 0) out[i * out_cols + s] = (values[begin + entry] - shift[i]) * scale[i];
        }
    }
}
