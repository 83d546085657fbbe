// Prints the results of the API on the input's numbers, one named line each. The test works them out with NumPy.
#include <aie_api/aie.hpp>

template <class V> void show(const char* name, const V& x) {
    printf("%s:", name);
    for (unsigned i = 0; i < V::size(); i++) {
        if constexpr (V::is_complex()) printf(" %.17g %.17g", double(x.lane(i).real), double(x.lane(i).imag));
        else printf(" %.17g", double(x.lane(i)));
    }
    printf("\n");
}

void arithmetic(input_buffer<int16, adf::extents<128>>& in, output_stream<int32>* out) {
    const auto a = aie::load_v<32>(in.data()), b = aie::load_v<32>(in.data() + 32);
    const v16int16 x = a.extract<16>(0), z = b.extract<16>(0);
    const v16cint16 c = a.cast_to<cint16>();
    const v128int8 bytes = concat(a, b).cast_to<int8>();
    const v8int32 wide = x.cast_to<int32>();
    const v8float f = aie::div(aie::to_float(ext_lo(x)), 3.0f), g = aie::to_float(ext_lo(z), 4);

    for (unsigned rounding = 0; rounding < 8; rounding++)
        for (unsigned saturation : {0, 1, 3}) {
            aie::set_rounding(aie::rounding_mode(rounding)), aie::set_saturation(aie::saturation_mode(saturation));
            show("srs", aie::accum<acc48, 32>(a).to_vector<int8>(2));
        }
    clr_rnd(), clr_sat();
    show("add", a + b);
    show("saturating_add", aie::saturating_add(a, b));
    show("select", aie::select(a, b, a < b));
    show("clamp", aie::clamp(a, -100, 200));
    show("mac", aie::mac(aie::mul(x, z), x, z[3]));
    show("wide", aie::mul(wide, wide).to_vector<int32>(31));
    show("complex", aie::mul(c, aie::op_conj(b.cast_to<cint16>())));
    show("zip", aie::interleave_zip(a, b, 2).second);
    show("unzip", aie::interleave_unzip(a, b, 4).second);
    show("transpose", aie::transpose(a, 4, 8));
    show("fill", aie::shuffle_up_fill(a, b, 3));
    show("odd", aie::filter_odd(a, 2));
    aie::mmul<4, 8, 4, int16, int16> matrices;
    matrices.mul(a, b), matrices.mac(b, a);
    show("mmul", matrices.to_accum());
    show("sliding", aie::sliding_mul<8, 8>(z, 2, a, 27));
    show("symmetric", aie::sliding_mul_sym<8, 7>(z, 0, a, 1));
    show("mul8", mul8(a, 0, 0x03020100, 2, 0x2110, z, 0, 0, 1));
    show("mul16", mul16(bytes, 0, 0x33323130, 32, 0x3120, ext_w(bytes, 0), 0, 0, 2, 0x3210));
    show("lmul8", lmul8(concat(wide, wide), 1, 0x76543210, wide, 2, 0));
    show("mul4_sym_ct", mul4_sym_ct(c, 0, 0x3210, 1, 6, 3, z, 0, 0, 1));
    show("shuffle32", shuffle32(a, 0, 0x06040200, 0x0e0c0a08, 0x2301));
    show("fpmac", fpmac(g, concat(f, g), 3, 0x76543210, f, 5, 0));
    show("reduce_add", aie::broadcast<float, 4>(aie::reduce_add(f)));
    show("to_fixed", float2fix(g, 2));
    show("scalar_to_fixed", aie::vector<int32, 4>(float2fix(2.75f), float2fix(-2.75f), float2fix(g[0], 2), float2fix(1e20f)));
    show("sin", aie::sin(aie::vector<float, 4>(0.5f, -1.0f, 3.0f, 0.0f)));
    writeincr(out, 0);
}
