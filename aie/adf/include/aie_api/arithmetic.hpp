// Lane-by-lane arithmetic, comparisons, reductions and elementary functions.
#pragma once

#include "registers.hpp"

namespace twin {

template <class A, class B> concept Pair = Operand<A> && Operand<B> && (Register<A> || Register<B>);
template <class A, class B> using register_of = std::conditional_t<Register<A>, A, B>;
template <class V> using vector_like = aie::vector<typename V::lane_type, V::size()>;
template <class V> concept FloatRegister = Register<V> && Floating<typename V::lane_type>;

// Products a cycle (thesis, table 2.1). A complex factor doubles the real products.
template <class X, class Z> constexpr unsigned products_per_cycle() {
    constexpr unsigned x = sizeof(component_t<X>), z = sizeof(component_t<Z>);
    constexpr unsigned real = Floating<X> || Floating<Z> ? 8 : x * z == 4 && x != z ? 16 : 128 / (x * z);
    return std::max(1u, real >> (Complex<X> + Complex<Z>));
}

template <class X, class Z> constexpr auto default_tag() {
    constexpr bool complex = Complex<X> || Complex<Z>;
    if constexpr (Floating<X> || Floating<Z>) return std::conditional_t<complex, caccfloat, accfloat>();
    else if constexpr (sizeof(component_t<X>) >= 4 && sizeof(component_t<Z>) >= 4) return std::conditional_t<complex, cacc80, acc80>();
    else return std::conditional_t<complex, cacc48, acc48>();
}
template <class Wanted, class X, class Z>
using tag_t = std::conditional_t<std::is_same_v<Wanted, accauto>, decltype(default_tag<X, Z>()), Wanted>;

// A factor in the precision of the accumulator's lanes.
template <class Lane, class T> constexpr auto widen(T x) { return convert<like_t<T, component_t<Lane>>>(x); }
template <class Lane, class X, class Z> constexpr Lane product(X x, Z z) {
    return convert<Lane>(widen<Lane>(x) * widen<Lane>(z));
}

// Real floats go through the host's own vector instructions, which makes the commonest kernels fast.
template <int Kind, class Result, class F, class... A> TWIN_INLINE Result on_floats(F, const A&... operands) {
    auto operand = [](const auto& x) {
        if constexpr (Register<std::remove_cvref_t<decltype(x)>>) return x;
        else return float(plain(x));
    };
    return op<Kind, per<Result>(256)>([](const auto&... x) { return wrap<Result>(F{}(unwrap(x)...)); }, operand(operands)...);
}

// `total + Sign * x * z`. Floats are rounded after the product and again after the sum.
template <int Sign, class Total, class X, class Z> TWIN_INLINE Total multiply_add(const Total& total, const X& x, const Z& z) {
    using Lane = typename Total::lane_type;
    static_assert(register_of<X, Z>::size() == Total::size(), "the factors need as many lanes as the accumulator");
    if constexpr (std::is_same_v<Lane, float>) {
        return on_floats<FloatMac, Total>([](auto t, auto x, auto z) { return Sign > 0 ? t + x * z : t - x * z; }, total, x, z);
    } else {
        constexpr int issues = pieces(Total::size(), std::min(16u, products_per_cycle<lane_t<X>, lane_t<Z>>()));
        return each<Floating<Lane> ? FloatMac : IntegerMac, issues, Total>(
            [](Lane t, auto x, auto z) { return Sign > 0 ? t + product<Lane>(x, z) : t - product<Lane>(x, z); }, total, x, z);
    }
}

template <int Sign, class Total, class X, class Z> TWIN_INLINE Total multiply(const X& x, const Z& z) {
    using Lane = typename Total::lane_type;
    if constexpr (std::is_same_v<Lane, float>) {
        return on_floats<Float, Total>([](auto x, auto z) { return Sign > 0 ? x * z : -(x * z); }, x, z);
    } else {
        constexpr int issues = pieces(Total::size(), std::min(16u, products_per_cycle<lane_t<X>, lane_t<Z>>()));
        return each<Floating<Lane> ? Float : Integer, issues, Total>(
            [](auto x, auto z) { return Sign > 0 ? product<Lane>(x, z) : -product<Lane>(x, z); }, x, z);
    }
}

// Lane by lane in the type of the register, on the float unit or on the integer vector's own adder.
template <class Result, class F, class... A> TWIN_INLINE Result alu(F, const A&... operands) {
    using Lane = typename Result::lane_type;
    constexpr int kind = Floating<Lane> ? FloatMac : Accumulator<Result> ? IntegerMac : Compare;
    constexpr int issues = per<Result>(Floating<Lane> || sizeof(Lane) == 1 ? 256 : Accumulator<Result> ? 1024 : 512);
    return each<kind, issues, Result>([](auto... x) { return F{}(convert<Lane>(x)...); }, operands...);
}

template <class F, class A, class B> TWIN_INLINE auto sum(F f, const A& a, const B& b) {
    using Result = register_of<A, B>;
    if constexpr (std::is_same_v<typename Result::lane_type, float>) return on_floats<FloatMac, Result>(f, a, b);
    else return alu<Result>(f, a, b);
}

template <class F, class A, class B> TWIN_INLINE auto compare(F, const A& a, const B& b) {
    using V = register_of<A, B>;
    using Lane = typename V::lane_type;
    using Mask = aie::mask<V::size()>;
    constexpr bool floating = Floating<Lane>;
    return Mask::of(op<floating ? Float : Compare, per<V>(floating ? 256 : 512)>([](const plain_t<A>& a, const plain_t<B>& b) {
        typename Mask::word flags = 0;
        for (unsigned i = 0; i < V::size(); i++)
            flags |= typename Mask::word(F{}(convert<Lane>(at(a, i)), convert<Lane>(at(b, i)))) << i;
        return flags;
    }, plain(a), plain(b)));
}

// Joins lane i with lane i + N/2, then with lane i + N/4, and so on. The order decides a float's last bit.
template <unsigned Left, class F, class V> TWIN_INLINE auto fold(F join, const V& x) {
    if constexpr (Left == 1) return x.get(0);
    else if constexpr (sizeof(V) > (Floating<typename V::lane_type> ? 32 : 64)) {
        return fold<Left / 2>(join, join(x.template extract<Left / 2>(0), x.template extract<Left / 2>(1)));
    } else {
        return fold<Left / 2>(join, join(x, build<Free, 1, V>([](unsigned i, const V& x) { return x.lane(i + Left / 2); }, x)));
    }
}

// The scalar unit takes one lane a cycle.
template <int Kind, class To, class F, class X, class... More> TWIN_INLINE auto by_lane(F f, const X& x, const More&... more) {
    if constexpr (Register<X>) return each<Kind, X::size(), aie::vector<To, X::size()>>(f, x, more...);
    else return op<Kind>([](auto... x) { return convert<To>(F{}(x...)); }, plain(x), more...);
}

// AMD does not document the rounding. Truncation would break seven of onnx2versal's golden files, and mend one.
inline int32 nearest_fixed(float x, int shift) {
    double scaled = std::nearbyint(std::ldexp(double(x), shift));
    return scaled == scaled ? int32(std::clamp(scaled, -2147483648.0, 2147483647.0)) : 0;
}

// An angle in units of pi / 2^31, of which the upper 20 bits count (AM009), gives a result with 15 fractional bits.
inline int16 fixed_sine(int32 angle, double phase) {
    return int16(std::min(32767.0, std::nearbyint(32768 * std::sin((angle >> 12) * (M_PI / (1 << 19)) + phase))));
}

// Floats go through the same unit, so their angle ends at pi and their result has those 15 bits too.
inline float float_sine(float radians, double phase) { return fixed_sine(nearest_fixed(radians * float(M_1_PI), 31), phase) / 32768.0f; }

template <class Total> struct subtracted { Total total; };

}  // namespace twin

namespace aie {

#define TWIN_PAIR template <class A, class B> requires twin::Pair<A, B> TWIN_INLINE auto
#define TWIN_LANEWISE(name, expression) \
    TWIN_PAIR name(const A& a, const B& b) { \
        return twin::alu<twin::register_of<A, B>>([](auto x, auto y) { return expression; }, a, b); \
    }
#define TWIN_COMPARISON(name, relation) \
    TWIN_PAIR name(const A& a, const B& b) { return twin::compare([](auto x, auto y) { return x relation y; }, a, b); } \
    inline bool name(float a, float b) { return a relation b; }

TWIN_PAIR add(const A& a, const B& b) { return twin::sum([](auto x, auto y) { return x + y; }, a, b); }
TWIN_PAIR sub(const A& a, const B& b) { return twin::sum([](auto x, auto y) { return x - y; }, a, b); }
TWIN_LANEWISE(max, x > y ? x : y)
TWIN_LANEWISE(min, x < y ? x : y)
TWIN_LANEWISE(maxdiff, x > y ? x - y : 0)
TWIN_LANEWISE(bit_and, x & y)
TWIN_LANEWISE(bit_or, x | y)
TWIN_LANEWISE(bit_xor, x ^ y)
TWIN_LANEWISE(saturating_add, twin::shift_round<decltype(x)>(int64(x) + y, 0, 0, 1))
TWIN_LANEWISE(saturating_sub, twin::shift_round<decltype(x)>(int64(x) - y, 0, 0, 1))
TWIN_COMPARISON(lt, <)
TWIN_COMPARISON(le, <=)
TWIN_COMPARISON(gt, >)
TWIN_COMPARISON(ge, >=)
TWIN_COMPARISON(eq, ==)
TWIN_COMPARISON(neq, !=)
TWIN_PAIR equal(const A& a, const B& b) { return aie::eq(a, b).full(); }
TWIN_PAIR not_equal(const A& a, const B& b) { return !aie::equal(a, b); }
TWIN_PAIR max_cmp(const A& a, const B& b) { return std::tuple(aie::max(a, b), aie::lt(a, b)); }
TWIN_PAIR min_cmp(const A& a, const B& b) { return std::tuple(aie::min(a, b), aie::ge(a, b)); }
template <twin::Vector V, class Low, class High> TWIN_INLINE V clamp(const V& x, const Low& low, const High& high) {
    return aie::min(aie::max(x, low), high);
}

inline float add(float a, float b) { return a + b; }
inline float sub(float a, float b) { return a - b; }
inline float mul(float a, float b) { return a * b; }
inline float mac(float total, float a, float b) { return total + a * b; }
inline float msc(float total, float a, float b) { return total - a * b; }
inline float max(float a, float b) { return a > b ? a : b; }
inline float min(float a, float b) { return a < b ? a : b; }

// `op_name` is the same function as a modifier of a factor, which the multiplier applies for nothing.
#define TWIN_UNARY(name, expression) \
    template <twin::Operand X> TWIN_INLINE auto name(const X& operand) { \
        auto f = [](auto x) { return decltype(x)(expression); }; \
        if constexpr (twin::Register<X>) return twin::alu<X>(f, operand); \
        else return f(twin::plain(operand)); \
    } \
    template <twin::Operand X> TWIN_INLINE auto op_##name(const X& operand) { \
        if constexpr (twin::Register<X>) return twin::each<twin::Free, 1, X>([](auto x) { return expression; }, operand); \
        else return aie::name(operand); \
    }
TWIN_UNARY(neg, -x)
TWIN_UNARY(abs, twin::magnitude(x))
TWIN_UNARY(conj, twin::conjugate(x))
TWIN_UNARY(bit_not, ~x)

template <class X> TWIN_INLINE X op_none(const X& x) { return x; }
template <class Total> TWIN_INLINE Total op_add(const Total& total) { return total; }
template <class Total> TWIN_INLINE twin::subtracted<Total> op_sub(const Total& total) { return {total}; }
template <class Total> TWIN_INLINE Total op_zero(const Total& total, bool zero) { return zero ? Total() : total; }
TWIN_PAIR op_max(const A& a, const B& b) { return aie::max(a, b); }
TWIN_PAIR op_min(const A& a, const B& b) { return aie::min(a, b); }
TWIN_PAIR op_maxdiff(const A& a, const B& b) { return aie::maxdiff(a, b); }

#define TWIN_PRODUCT(name, sign) \
    template <class Tag = accauto, class A, class B> requires twin::Pair<A, B> TWIN_INLINE auto name(const A& a, const B& b) { \
        using Total = accum<twin::tag_t<Tag, twin::lane_t<A>, twin::lane_t<B>>, twin::register_of<A, B>::size()>; \
        return twin::multiply<sign, Total>(a, b); \
    }
TWIN_PRODUCT(mul, 1)
TWIN_PRODUCT(negmul, -1)

template <twin::Register Total, class A, class B> TWIN_INLINE Total mac(const Total& total, const A& a, const B& b) {
    return twin::multiply_add<1>(total, a, b);
}
template <twin::Register Total, class A, class B> TWIN_INLINE Total msc(const Total& total, const A& a, const B& b) {
    return twin::multiply_add<-1>(total, a, b);
}
template <class Total, class A, class B> TWIN_INLINE Total mac(const twin::subtracted<Total>& from, const A& a, const B& b) {
    return aie::msc(from.total, a, b);
}
template <class Tag = accauto, twin::Register V> TWIN_INLINE auto mul_square(const V& x) { return aie::mul<Tag>(x, x); }
template <class Total, twin::Register V> TWIN_INLINE auto mac_square(const Total& total, const V& x) { return aie::mac(total, x, x); }
template <class Total, twin::Register V> TWIN_INLINE auto msc_square(const Total& total, const V& x) { return aie::msc(total, x, x); }

template <twin::Register V> TWIN_INLINE auto reduce_add(const V& x) {
    return twin::fold<V::size()>([](const auto& a, const auto& b) { return aie::add(a, b); }, twin::vector_like<V>(x));
}
template <twin::Register V> TWIN_INLINE auto reduce_max(const V& x) {
    return twin::fold<V::size()>([](const auto& a, const auto& b) { return aie::max(a, b); }, twin::vector_like<V>(x));
}
template <twin::Register V> TWIN_INLINE auto reduce_min(const V& x) {
    return twin::fold<V::size()>([](const auto& a, const auto& b) { return aie::min(a, b); }, twin::vector_like<V>(x));
}
template <twin::Vector V> TWIN_INLINE auto reduce_mul(const V& x) {
    using T = typename V::value_type;
    return twin::fold<V::size()>([](const auto& a, const auto& b) { return aie::mul(a, b).template to_vector<T>(); }, x);
}
template <twin::Vector V, class... More> TWIN_INLINE V reduce_add_v(const V& first, const More&... more) {
    V sums;
    unsigned i = 0;
    sums.set(aie::reduce_add(first), i++);
    (sums.set(aie::reduce_add(more), i++), ...);
    return sums;
}

template <class V> TWIN_INLINE auto add_reduce(const V& x) { return aie::reduce_add(x); }
template <class V> TWIN_INLINE auto max_reduce(const V& x) { return aie::reduce_max(x); }
template <class V> TWIN_INLINE auto min_reduce(const V& x) { return aie::reduce_min(x); }
template <class V> TWIN_INLINE auto mul_reduce(const V& x) { return aie::reduce_mul(x); }
template <class... V> TWIN_INLINE auto add_reduce_v(const V&... x) { return aie::reduce_add_v(x...); }

// A lane whose bit is set comes from `b`.
template <class A, class B, unsigned N> TWIN_INLINE auto select(const A& a, const B& b, const mask<N>& chosen) {
    using V = std::conditional_t<twin::Register<A>, A, std::conditional_t<twin::Register<B>, B, vector<twin::lane_t<A>, N>>>;
    using Lane = typename V::lane_type;
    return twin::build<twin::Compare, twin::per<V>(512), V>([](unsigned i, const auto& a, const auto& b, auto flags) {
        return flags >> i & 1 ? twin::convert<Lane>(twin::at(b, i)) : twin::convert<Lane>(twin::at(a, i));
    }, twin::plain(a), twin::plain(b), chosen.flags);
}

// Shifts go through an accumulator, so the tile's rounding and saturation apply.
template <twin::Vector V> TWIN_INLINE V upshift(const V& x, unsigned shift) {
    using T = typename V::value_type;
    return accum<twin::tag_t<accauto, T, T>, V::size()>(x, shift).template to_vector<T>();
}
template <twin::Vector V> TWIN_INLINE V downshift(const V& x, unsigned shift) {
    using T = typename V::value_type;
    return accum<twin::tag_t<accauto, T, T>, V::size()>(x).template to_vector<T>(shift);
}
template <twin::Vector V> TWIN_INLINE V logical_downshift(const V& x, unsigned shift) {
    using T = typename V::value_type;
    return twin::each<twin::Integer, 2, V>([](T x, unsigned shift) { return std::make_unsigned_t<T>(x) >> shift; }, x, shift);
}

template <twin::Operand X> TWIN_INLINE auto inv(const X& x) {
    return twin::by_lane<twin::Inverse, float>([](float x) { return 1 / x; }, x);
}
template <twin::Operand X> TWIN_INLINE auto sqrt(const X& x) {
    return twin::by_lane<twin::Inverse, float>([](float x) { return __builtin_sqrtf(x); }, x);
}
template <twin::Operand X> TWIN_INLINE auto invsqrt(const X& x) {
    return twin::by_lane<twin::Inverse, float>([](float x) { return 1 / __builtin_sqrtf(x); }, x);
}
template <twin::Operand A, twin::Operand B> TWIN_INLINE auto div(const A& a, const B& b) { return aie::mul(a, aie::inv(b)); }
template <class To = float, twin::Operand X> TWIN_INLINE auto to_float(const X& x, int shift = 0) {
    using Lane = twin::lane_t<X>;
    return twin::by_lane<twin::Convert, twin::like_t<Lane, float>>(
        [](Lane x, int shift) { return twin::widen<float>(x) * std::ldexp(1.0f, -shift); }, x, shift);
}
template <class To = int32, twin::Operand X> TWIN_INLINE auto to_fixed(const X& x, int shift = 0) {
    using Lane = twin::lane_t<X>;
    return twin::by_lane<twin::Convert, twin::like_t<Lane, twin::component_t<To>>>([](Lane x, int shift) {
        if constexpr (twin::Complex<Lane>) return cint32{twin::nearest_fixed(x.real, shift), twin::nearest_fixed(x.imag, shift)};
        else return twin::nearest_fixed(x, shift);
    }, x, shift);
}

#define TWIN_SINUSOID(name, phase) \
    template <twin::Operand X> TWIN_INLINE auto name(const X& x) { \
        if constexpr (twin::Floating<twin::lane_t<X>>) \
            return twin::by_lane<twin::Inverse, float>([](float x) { return twin::float_sine(x, phase); }, x); \
        else return twin::by_lane<twin::Inverse, int16>([](int32 x) { return twin::fixed_sine(x, phase); }, x); \
    }
TWIN_SINUSOID(sin, 0)
TWIN_SINUSOID(cos, M_PI / 2)
template <twin::Operand X> TWIN_INLINE auto sincos(const X& x) { return std::pair(aie::sin(x), aie::cos(x)); }
template <twin::Operand X> TWIN_INLINE auto sincos_complex(const X& x) {
    if constexpr (twin::Floating<twin::lane_t<X>>)
        return twin::by_lane<twin::Inverse, cfloat>(
            [](float x) { return cfloat{twin::float_sine(x, M_PI / 2), twin::float_sine(x, 0)}; }, x);
    else return twin::by_lane<twin::Inverse, cint16>(
        [](int32 x) { return cint16{twin::fixed_sine(x, M_PI / 2), twin::fixed_sine(x, 0)}; }, x);
}

template <class To = int32, class C, unsigned N> TWIN_INLINE auto abs_square(const vector<twin::complex<C>, N>& x, int shift = 0) {
    using Total = accum<twin::tag_t<accauto, C, C>, N>;
    using Lane = typename Total::lane_type;
    Total total = twin::each<twin::Floating<C> ? twin::Float : twin::Integer, twin::per<Total>(512), Total>(
        [](twin::complex<C> x) { return Lane(x.real) * x.real + Lane(x.imag) * x.imag; }, x);
    return total.template to_vector<std::conditional_t<twin::Floating<C>, float, To>>(shift);
}

// Argument-dependent look-up finds the operators whether or not a kernel asks for aie::operators.
namespace operators {}
#define TWIN_OPERATOR(symbol, name) TWIN_PAIR operator symbol(const A& a, const B& b) { return aie::name(a, b); }
#define TWIN_ASSIGNING(symbol, name) \
    TWIN_OPERATOR(symbol, name) \
    template <twin::Register A, twin::Operand B> TWIN_INLINE A& operator symbol##=(A& a, const B& b) { return a = aie::name(a, b); }
TWIN_ASSIGNING(+, add)
TWIN_ASSIGNING(-, sub)
TWIN_ASSIGNING(*, mul)
TWIN_ASSIGNING(&, bit_and)
TWIN_ASSIGNING(|, bit_or)
TWIN_ASSIGNING(^, bit_xor)
TWIN_ASSIGNING(<<, upshift)
TWIN_ASSIGNING(>>, downshift)
TWIN_OPERATOR(<, lt)
TWIN_OPERATOR(<=, le)
TWIN_OPERATOR(>, gt)
TWIN_OPERATOR(>=, ge)
TWIN_OPERATOR(==, eq)
TWIN_OPERATOR(!=, neq)
template <twin::Register V> TWIN_INLINE V operator-(const V& x) { return aie::neg(x); }
template <twin::Vector V> TWIN_INLINE V operator~(const V& x) { return aie::bit_not(x); }

}  // namespace aie
