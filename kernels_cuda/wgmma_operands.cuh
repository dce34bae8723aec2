// The first n `sums` of a wgmma, as operands of `asm` and by their names in its text.
#pragma once

#define KV_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define KV_EIGHT(i) KV_FOUR(i), KV_FOUR(i + 4)
#define KV_SUMS_8 KV_EIGHT(0)
#define KV_SUMS_16 KV_SUMS_8, KV_EIGHT(8)
#define KV_SUMS_24 KV_SUMS_16, KV_EIGHT(16)
#define KV_SUMS_32 KV_SUMS_24, KV_EIGHT(24)
#define KV_SUMS_40 KV_SUMS_32, KV_EIGHT(32)
#define KV_SUMS_48 KV_SUMS_40, KV_EIGHT(40)
#define KV_SUMS_56 KV_SUMS_48, KV_EIGHT(48)
#define KV_SUMS_64 KV_SUMS_56, KV_EIGHT(56)
#define KV_SUMS_72 KV_SUMS_64, KV_EIGHT(64)
#define KV_SUMS_80 KV_SUMS_72, KV_EIGHT(72)
#define KV_SUMS_88 KV_SUMS_80, KV_EIGHT(80)
#define KV_SUMS_96 KV_SUMS_88, KV_EIGHT(88)
#define KV_SUMS_104 KV_SUMS_96, KV_EIGHT(96)
#define KV_SUMS_112 KV_SUMS_104, KV_EIGHT(104)
#define KV_SUMS_120 KV_SUMS_112, KV_EIGHT(112)
#define KV_SUMS_128 KV_SUMS_120, KV_EIGHT(120)

#define KV_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KV_NAMES_16 KV_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KV_NAMES_24 KV_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define KV_NAMES_32 KV_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define KV_NAMES_40 KV_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define KV_NAMES_48 KV_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define KV_NAMES_56 KV_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define KV_NAMES_64 KV_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define KV_NAMES_72 KV_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define KV_NAMES_80 KV_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define KV_NAMES_88 KV_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define KV_NAMES_96 KV_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define KV_NAMES_104 KV_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define KV_NAMES_112 KV_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define KV_NAMES_120 KV_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define KV_NAMES_128 KV_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
