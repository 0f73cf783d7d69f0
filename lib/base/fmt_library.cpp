// What libfmt would provide, compiled once. Distributions ship it only as a shared library, whose
// name changes with each release, and its header-only form would be compiled again in every unit.

#include <fmt/format-inl.h>

#include <locale>

FMT_BEGIN_NAMESPACE

// The templates that fmt's other headers only declare.
#if FMT_VERSION < 120000
template detail::locale_ref::locale_ref(const std::locale&);
template std::locale detail::locale_ref::get<std::locale>() const;
#else
template std::locale locale_ref::get<std::locale>() const;
#endif

namespace detail {

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);

#if FMT_VERSION < 90000
template int format_float(double, int, float_specs, buffer<char>&);
template int format_float(long double, int, float_specs, buffer<char>&);
template int snprintf_float(double, int, float_specs, buffer<char>&);
template int snprintf_float(long double, int, float_specs, buffer<char>&);
#elif FMT_VERSION >= 100000 && FMT_VERSION < 110100
template void vformat_to(buffer<char>&, string_view, vformat_args<>::type, locale_ref);
#endif

}  // namespace detail

FMT_END_NAMESPACE
